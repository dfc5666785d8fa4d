"""Finds and removes a checkpoint's vision tower or multi-token prediction (MTP) block."""

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Literal

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.model.configs import MTP_COUNTS, text_config
from workbench.runtime import transformers_worker

Part = Literal["vision", "mtp"]

_VISION = re.compile(r"(^|\.)(visual|vision_\w+|audio_\w+|embed_(vision|audio)|multi_modal_\w+)\.")
_MTP = re.compile(r"(model\.)?mtp[._]")
_LAYER = re.compile(r"model\.layers\.(\d+)\.")


def tensors_of(part: Part, names: Iterable[str], config: Json) -> list[str]:
    """Returns the tensor names that belong to the part. `vision` includes audio towers."""
    if part == "vision":
        return list(filter(_VISION.search, names))
    text = text_config(config)

    def is_extra_layer(name: str) -> bool:  # DeepSeek and GLM store MTP as extra layers.
        layer = text.get("num_nextn_predict_layers") and _LAYER.match(name)
        return bool(layer and int(layer[1]) >= text["num_hidden_layers"])

    return [name for name in names if _MTP.match(name) or is_extra_layer(name)]


def config_without(part: Part, config: Json, defaults: Json) -> Json:
    """Returns a copy of `config.json` that no longer describes the part.

    If it still named a vision tower, transformers would initialize one at random.
    """
    config = deepcopy(config)
    if part == "mtp":
        for level in (config, text_config(config)):
            level.update({key: 0 for key in MTP_COUNTS if key in level})
        return config
    model_type = text_config(defaults)["model_type"]
    architecture = transformers_worker.causal_class(model_type) if "text_config" in config else None
    if not architecture:
        raise WorkbenchError(f"transformers has no {config['model_type']} model for text alone.")
    inheritable = ("bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype")
    inherited = {key: config[key] for key in inheritable if config.get(key) is not None}
    text = {
        key: value
        for key, value in config["text_config"].items()
        if value is not None or key not in inherited
    }
    return inherited | text | {"model_type": model_type, "architectures": [architecture]}


def name_without_vision(name: str) -> str:
    """Returns the name that a multimodal model's tensor has in the text-only class."""
    return name.replace("language_model.", "", 1)
