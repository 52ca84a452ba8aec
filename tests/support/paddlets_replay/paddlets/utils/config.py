"""The two functions of PaddleTS that the PaddleX parent calls."""

import yaml


def parse_from_yaml(path):
    with open(path, encoding="utf-8") as file:
        return yaml.safe_load(file)


def merge_config_dicts(changes, base):
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_config_dicts(value, base[key]) if is_section else value
    return merged
