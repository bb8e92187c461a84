"""Walks an operator's nested arguments. torch's own functions for this are several times slower."""

import torch

SEQUENCES = (list, tuple)


def tree_map(function, tree):
    """Plain integers, which are most of the leaves, stay as they are."""
    if type(tree) is dict:
        return {key: tree_map(function, each) for key, each in tree.items()} if tree else {}
    if isinstance(tree, SEQUENCES) and type(tree) is not torch.Size:
        return type(tree)(
            [each if type(each) is int else tree_map(function, each) for each in tree]
        )
    return function(tree)


def tree_leaves(tree):
    """Without the plain integers, which no caller looks for."""
    leaves = []
    add_leaves([tree], leaves)
    return leaves


def add_leaves(branches, leaves):
    for each in branches:
        if type(each) is int:
            continue
        if isinstance(each, SEQUENCES):
            add_leaves(each, leaves)
        elif type(each) is dict:
            add_leaves(each.values(), leaves)
        else:
            leaves.append(each)


def storage_id(tensor):
    return tensor.untyped_storage()._cdata
