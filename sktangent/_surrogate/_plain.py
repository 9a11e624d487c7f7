"""A committee as plain data, which is how it is stored."""

from __future__ import annotations

from typing import Any

from .._data._observations import Observations
from .._data._scaling import Scale
from .._selection._evidence import Mode
from .._training._energy import Precisions
from ._committee import Committee
from ._member import Frame, Member
from ._networks import Design, NetworkMember
from ._processes import ProcessMember


def committee_to_plain(committee: Committee) -> dict[str, Any]:
    """Return dicts, lists and arrays alone. Factors of matrices are found again."""
    return {
        "members": [
            _member_to_plain(m) | {"frame": list(m.frame)} for m in committee.members
        ],
        "weights": committee.weights,
        "inputs": list(committee.inputs),
        "outputs": list(committee.outputs),
        "widening": committee.widening,
        "observations": list(committee.members[0].observations),
    }


def _member_to_plain(member: Member) -> dict[str, Any]:
    if isinstance(member, ProcessMember):
        names = "kernel", "points", "bounds", "expansions", "log_evidence"
        return {name: getattr(member, name) for name in names}
    assert isinstance(member, NetworkMember)
    mode = member.mode
    return member.design._asdict() | {
        "basis": member.basis,
        "theta": mode.theta,
        "noise": mode.precisions.noise,
        "prior": mode.precisions.prior,
        "log_evidence": mode.log_evidence,
        "is_doubted": member.is_doubted,
    }


def committee_from_plain(plain: dict[str, Any]) -> Committee:
    """Undo `committee_to_plain`."""
    observations = Observations(*plain["observations"])

    def member(said: dict[str, Any]) -> Member:
        frame = Frame(*said["frame"])
        if "kernel" in said:
            rest: dict[str, Any] = said | {"frame": frame}
            return ProcessMember(observations=observations, **rest)
        design = Design(*(said[name] for name in Design._fields))
        precisions = Precisions(said["noise"], said["prior"])
        mode = Mode(said["theta"], precisions, said["log_evidence"])
        return NetworkMember(
            design, frame, said["basis"], mode, said["is_doubted"], observations
        )

    members = [member(said) for said in plain["members"]]
    return Committee(
        members,
        plain["weights"],
        Scale(*plain["inputs"]),
        Scale(*plain["outputs"]),
        plain["widening"],
    )
