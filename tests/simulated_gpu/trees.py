"""Walks an operator's nested arguments. torch's own functions for this are several times slower."""

import torch


def tree_map(function, tree):
    if type(tree) is dict:
        return {key: tree_map(function, each) for key, each in tree.items()}
    if isinstance(tree, list | tuple) and type(tree) is not torch.Size:
        return type(tree)([tree_map(function, each) for each in tree])
    return function(tree)


def tree_leaves(tree):
    leaves = []
    tree_map(leaves.append, tuple(tree) if isinstance(tree, tuple) else tree)
    return leaves


def storage_id(tensor):
    return tensor.untyped_storage()._cdata
