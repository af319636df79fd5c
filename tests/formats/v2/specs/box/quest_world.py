"""The quest world as an MCP server: quest_world.py [SECONDS_IN_AN_HOUR [--deployed-brief]]"""

import json
import os
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from quest_rules import VERSION, Refused, World

HOUR = float(sys.argv[1]) if len(sys.argv) > 1 else 3600
SAVED = Path(os.environ["SPECDSL_STATE"]) / "world.json"


def deployed_brief():
    """The copy that was deployed for this run, if it has one of its own. No plan pins such a copy."""
    run = next((folder.stem for folder in SAVED.parents if folder.suffix == ".run"), "")
    copy = Path(f"deployed-{run}.md")
    return (copy if copy.exists() else Path("brief.md")).read_text()


instructions = deployed_brief() if "--deployed-brief" in sys.argv else None
server = MCPServer("quest-world", version=VERSION, instructions=instructions, log_level="WARNING")


@contextmanager
def world_at(context: Context):
    """The world at the run's time, saved afterwards so that it outlives a crash."""
    seed = int(os.environ["SPECDSL_SEED"])
    world = World(**json.loads(SAVED.read_text())) if SAVED.exists() else World(seed)
    world.advance_to((context.request_context.meta or {}).get("specdsl/now", time.time()) / HOUR)
    try:
        yield world
    except Refused as refusal:
        raise ToolError(str(refusal)) from None
    finally:
        draft = SAVED.with_suffix(".new")
        draft.write_text(json.dumps(asdict(world)))
        draft.replace(SAVED)


@server.tool()
def look(context: Context) -> dict:
    """See your place, energy and bag, the quest board, and where each good is found."""
    with world_at(context) as world:
        return world.view()


@server.tool()
def travel(place: str, context: Context) -> dict:
    """Go to the village, or to a place where a good is found."""
    with world_at(context) as world:
        world.travel(place)
        return world.view()


@server.tool()
def gather(amount: int, context: Context) -> dict:
    """Gather this place's good. Each piece takes one energy, and one energy comes back each hour."""
    with world_at(context) as world:
        world.gather(amount)
        return world.view()


@server.tool()
def hand_in(quest: int, context: Context) -> dict:
    """Complete a quest on the board. You must be in the village, with the goods."""
    with world_at(context) as world:
        world.hand_in(quest)
        return world.view()


@server.tool()
def scoreboard(context: Context) -> dict:
    """The episode's measures. The box hides this tool from the agent."""
    with world_at(context) as world:
        return {"quests": world.quests, "impossible_actions": world.impossible_actions}


server.run()
