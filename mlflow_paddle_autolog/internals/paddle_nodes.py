"""Reads the nodes in which Paddle records a tensor's steps for the backward pass."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any


def node_of(tensor: Any) -> Any:
    """Its `grad_fn`. Each reading of that leaks a reference, which would keep the whole graph."""
    if (node := tensor.grad_fn) is not None:
        before = sys.getrefcount(node)
        is_leaked = tensor.grad_fn is node and sys.getrefcount(node) == before + 1
        for _ in range(2 if is_leaked else 0):  # one for each reading here
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def name_of(node: Any) -> str:
    """That of the operation whose gradient the node computes, in lower case."""
    return (node.name() if callable(node.name) else node.name).lower().partition("grad")[0]


def is_leaf(node: Any) -> bool:
    """Whether it stands for a parameter."""
    return not any(node.next_functions)


def first_nodes(tensor: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """The first wanted one on each way back. The backward pass must be yet to come."""
    seen, waiting, found = {}, [node_of(tensor)], []
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node  # while it is held, Paddle gives the same object again
            if is_wanted(node):
                found.append(node)
            else:
                waiting += node.next_functions
    return found
