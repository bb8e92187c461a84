"""Spares Hydra the work that it would repeat for each of the suite's thousand commands.

No result changes. The tests that start a process run Hydra as it is.
"""

import pickle

from hydra._internal import defaults_list
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf


def speed_up_hydra(patch):
    parse_each_file_once(patch)
    build_each_interpolation_map_once(patch)
    # Each composition copies the store of schemas, which also copies whatever it hands out.
    patch.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)


def parse_each_file_once(patch):
    load = OmegaConf.load
    parsed = {}

    def load_once(file):
        if not hasattr(file, "seek"):
            return load(file)
        text = file.read()
        file.seek(0)
        if text not in parsed:
            parsed[text] = pickle.dumps(load(file))
        return pickle.loads(parsed[text])

    patch.setattr(OmegaConf, "load", load_once)


def build_each_interpolation_map_once(patch):
    build = defaults_list._create_interpolation_map
    built = {}

    def build_once(overrides, defaults, self_added):
        key = repr((overrides.known_choices, defaults, self_added))
        if key not in built:
            built[key] = build(overrides, defaults, self_added)
        return built[key]

    patch.setattr(defaults_list, "_create_interpolation_map", build_once)
