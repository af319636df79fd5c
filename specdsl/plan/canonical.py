"""The plan's file and its two hashes: SHA-256 over RFC 8785 JSON.

Every field of format 1 is written out, defaults included. A field added later must be declared with
`added_later(default)`, so that it is absent from plans that do not use it and their hashes stay as
they were. A test pins one plan's hashes to hold us to that. Any other change needs a new format version.
"""

import hashlib
import json
from typing import Any

import rfc8785
from pydantic import ValidationError
from pydantic_core import to_json

from specdsl.errors import InputError, IntegrityError
from specdsl.plan.base import Digest, Frozen
from specdsl.plan.design import Budget
from specdsl.plan.model import Plan
from specdsl.plan.operational import split_operational
from specdsl.plan.rules import Guard

FORMAT_VERSION = 1
OPERATIONAL_SCHEDULE = frozenset({"concurrency", "retries", "retry_delay", "error_streak", "patience"})


class PlanFile(Frozen):
    """What `NAME.plan.json` holds. `plan_hash` is the hash of `plan`."""

    format_version: int
    plan_hash: Digest
    design_hash: Digest
    plan: Plan

    def dump(self) -> bytes:
        return to_json(self, indent=2) + b"\n"


def digest(data: bytes) -> Digest:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def plan_hash(plan: Plan) -> Digest:
    return digest(rfc8785.dumps(plan.model_dump(mode="json")))


def design_hash(plan: Plan) -> Digest:
    """The hash without the study block, the files that only it reads, and the operational settings."""
    plan = plan.model_copy(update={"design": split_operational(plan.design)[0]})
    schedule = {"schedule": set(OPERATIONAL_SCHEDULE)}
    budgets = {name for name, budget in plan.design.budgets.items() if operational_budget(name, budget)}
    left_out: dict[str, Any] = {
        "study": True,
        "files": {path for path, pin in plan.files.items() if pin.read_by == "study"},
        "guards": {name for name, guard in plan.guards.items() if operational_guard(guard)},
        "design": {"stages": {"__all__": schedule}, "budgets": budgets},
    }
    return digest(rfc8785.dumps(plan.model_dump(mode="json", exclude=left_out)))


def operational_guard(guard: Guard) -> bool:
    return guard.then in ("warn", "pause")


def operational_budget(name: str, budget: Budget) -> bool:
    """Whether it caps the whole study or a whole stage, and may be changed."""
    return name in ("study", f"{budget.stage}.stage") and budget.where is None and not budget.final


def plan_file(plan: Plan) -> PlanFile:
    return PlanFile(
        format_version=FORMAT_VERSION, plan_hash=plan_hash(plan), design_hash=design_hash(plan), plan=plan
    )


def dump_plan(plan: Plan) -> bytes:
    return plan_file(plan).dump()


def load_plan(data: bytes) -> Plan:
    """The plan in a plan file, once both of its hashes have been checked."""
    hint = "Restore it from version control. Before a run starts, you can also delete it and compile again."
    try:
        document = json.loads(data)
        version = document["format_version"]
        if isinstance(version, int) and version > FORMAT_VERSION:
            message = f"The plan has format version {version}, and this specdsl reads {FORMAT_VERSION}."
            raise InputError(message, "Upgrade specdsl.")
        file = PlanFile.model_validate(document)
        found = {"plan_hash": plan_hash(file.plan), "design_hash": design_hash(file.plan)}
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise IntegrityError(f"The plan file is damaged at {place}: {fault['msg']}.", hint) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise IntegrityError("The plan file is damaged: it is not a plan in JSON.", hint) from None
    for name, actual in found.items():
        if document[name] != actual:
            message = f"The plan file was edited: its {name} is {document[name]}, but it hashes to {actual}."
            raise IntegrityError(message, hint)
    return file.plan


def plan_schema() -> str:
    """The JSON Schema of a plan file."""
    schema = PlanFile.model_json_schema(mode="serialization")
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"
