"""In Paddle 2's format, an operation holds the lines of source that made it, and their paths."""

from pathlib import Path

import paddle


def remove_from(graph: Path) -> None:
    core = (getattr(paddle, "base", None) or paddle.fluid).core
    program = core.ProgramDesc(graph.read_bytes())
    for block in map(program.block, range(program.num_blocks())):
        for operation in map(block.op, range(block.op_size())):
            if operation.has_attr("op_callstack"):
                operation.remove_attr("op_callstack")
    graph.write_bytes(program.serialize_to_string())
