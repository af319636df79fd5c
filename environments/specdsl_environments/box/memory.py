"""All that one wake passes to the next, and so all that a restart needs."""

from dataclasses import asdict, dataclass

from specdsl_environments.episode import Episode


@dataclass
class Memory:
    born: float
    next_wake: float
    tools_hash: str = ""
    wakes: int = 0
    notes: str = ""

    @classmethod
    def recall(cls, episode: Episode) -> "Memory":
        return cls(**episode.saved) if episode.saved else cls(born=episode.now(), next_wake=episode.now())

    async def keep(self, episode: Episode) -> None:
        await episode.save(asdict(self))
