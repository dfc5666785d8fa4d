"""The parts of a checkpoint beside its language model, and the model without them."""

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
    if part == "vision":
        return list(filter(_VISION.search, names))
    text = text_config(config)

    def is_extra_layer(name: str) -> bool:  # As DeepSeek and GLM store it.
        layer = text.get("num_nextn_predict_layers") and _LAYER.match(name)
        return bool(layer and int(layer[1]) >= text["num_hidden_layers"])

    return [name for name in names if _MTP.match(name) or is_extra_layer(name)]


def config_without(part: Part, config: Json, defaults: Json) -> Json:
    """A config that still named a vision tower would have transformers fill one with noise."""
    config = deepcopy(config)
    if part == "mtp":
        for level in (config, text_config(config)):
            level.update({key: 0 for key in MTP_COUNTS if key in level})
        return config
    model_type = text_config(defaults)["model_type"]
    if "text_config" not in config or not (
        architecture := transformers_worker.causal_class(model_type)
    ):
        raise WorkbenchError(f"transformers has no {config['model_type']} model for text alone.")
    outer = ("bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype")
    inner = {key: config[key] for key in outer if config.get(key) is not None}
    own = {key: v for key, v in config["text_config"].items() if v is not None or key not in inner}
    return inner | own | {"model_type": model_type, "architectures": [architecture]}


def name_without_vision(name: str) -> str:
    return name.replace("language_model.", "", 1)
