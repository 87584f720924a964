"""What is wrong with which nodes. The server writes it, and `wearfair status` and the page read it."""

from typing import Literal

from pydantic import BaseModel

from wearfair.files import read_document
from wearfair.study.folder import Study
from wearfair.study.protocol import Problem

EXPLANATIONS = {
    Problem.DATA_UNREADABLE: "cannot read its data. The daemon's log on the device says why.",
    Problem.ROWS_SKIPPED: "skips rows that it cannot read. The daemon's log on the device says why.",
    Problem.ATTRIBUTES_UNREADABLE: "cannot read its attributes. The daemon's log on the device says why.",
    Problem.KIT_UNUSABLE: "cannot use its kit's files. Its disk may be full.",
    Problem.CODE_MISSING: "lacks the study's encoder or loss, and cannot use the model. Its owner must start "
    "it again with --encoder, or install the package that has it.",
    Problem.MODEL_NOT_INSTALLED: "could not install the model, which will be sent again.",
    Problem.OTHER_VERSION: "is left out until it runs the same version of wearfair as the server.",
    Problem.KIT_COPIED: "is left out, because its kit runs on two devices. Stop one, or revoke the kit.",
    Problem.GARBLED: "sent a garbled answer, and is left out for a while. If it goes on, revoke the kit.",
}


class NodeProblems(BaseModel):
    """`problems.json`."""

    format: Literal[1] = 1
    nodes: dict[int, frozenset[Problem]] = {}

    @classmethod
    def of(cls, study: Study) -> "NodeProblems":
        return read_document(study.problems_file, cls) if study.problems_file.exists() else cls()


def explain(name: str, problem: Problem) -> str:
    return f"{name} {EXPLANATIONS[problem]}"
