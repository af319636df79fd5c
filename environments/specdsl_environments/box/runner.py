"""The box's entry. A launch loads it first, so a missing MCP SDK is found before the plan is locked."""

from specdsl.errors import MissingExtra
from specdsl_environments.episode import Episode, Measures

try:
    from specdsl_environments.box.agent import run_agent
except ImportError as error:
    raise MissingExtra("`agent_box`", "mcp") from error


async def run(episode: Episode) -> Measures:
    await run_agent(episode)
