"""Loads torch models. Stages that differ only in their weights share one loaded model."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
import torch
import transformers

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json, write_json
from workbench.common.source import Source
from workbench.model.configs import MODEL, id_settings
from workbench.model.kinds import ModelKind
from workbench.model.shards import write_shards
from workbench.model.tensors import Table, short_name
from workbench.model.weights import Weights
from workbench.runtime import placement
from workbench.runtime.attention import speed_up_attention
from workbench.runtime.device import device_and_dtype
from workbench.runtime.settings import Runtime
from workbench.runtime.transformers_server import NO_HUB_KERNELS, model_class_for

_STAGES_ON_DEVICE = 2
"""Enough for a student and its teacher, or for the base model and the stage compared with it."""


class Networks:
    """Holds the source's torch model, and that of the latest stage with another architecture."""

    def __init__(
        self, source: Source, kind: ModelKind, runtime: Runtime, check_source: Callable[[], None]
    ) -> None:
        self._source = source
        self._kind = kind
        self._runtime = runtime
        self._check_source = check_source
        self._source_network: Network | None = None
        self._restructured: Network | None = None

    def activate(self, stage: Weights, source: Weights) -> "Network":
        """Returns a network with the stage's weights loaded. Earlier references change too."""
        if stage.same_architecture(source) and not self._source_network:
            self._source_network = self._load(self._source.path, source)
            self._check_source()
        for network in filter(None, (self._source_network, self._restructured)):
            if network.activate(stage):
                return network
        self._restructured = None  # Free its memory before loading the next.
        self._restructured = self._load_as_saved(stage)
        self._restructured.activate(stage)
        return self._restructured

    def _load_as_saved(self, stage: Weights) -> "Network":
        """Saves the stage to a temporary folder and loads it from there.

        Only transformers knows how a checkpoint's tensors map to the parameters of a class.
        """
        assert stage.config
        folder = TemporaryDirectory(prefix="workbench-")
        write_json(Path(folder.name, MODEL), stage.config)
        write_shards(stage, Path(folder.name))
        network = self._load(Path(folder.name), stage)
        network.keep_alive = folder
        return network

    def _load(self, folder: Path, weights: Weights) -> "Network":
        try:
            return Network(folder, weights, self._kind, self._runtime)
        except (ValueError, OSError, RuntimeError, WorkbenchError) as error:
            edited = "" if folder == self._source.path else " as the steps left it"
            raise WorkbenchError(
                f"transformers cannot load {self._source.root}{edited}: {error}"
            ) from None


class Network:
    """One loaded torch model, into which each stage's tensors are swapped."""

    @torch.inference_mode(False)  # The weights must be usable in training too.
    def __init__(self, folder: Path, weights: Weights, kind: ModelKind, runtime: Runtime) -> None:
        self._offload = TemporaryDirectory(prefix="workbench-")
        self.keep_alive: object = None
        self.model = _load_model(folder, weights, kind, runtime, self._offload.name)
        self._loaded_from = weights
        self._body = dict(weights.body)
        """The tensors that the model holds now, by short name."""
        self._parameter_names = {
            short_name(name): name for name, _ in self.model.named_parameters()
        }
        self._tables: WeakKeyDictionary[Weights, dict[str, torch.nn.Parameter]] = (
            WeakKeyDictionary()
        )
        self._active: Callable[[], Weights | None] = lambda: None
        self._source_ids: dict[tuple[str, ...], Any] = {}

    @cached_property
    def head_name(self) -> str:
        """The name of the head's weight in the torch model."""
        head = self.model.get_output_embeddings()
        return next(
            f"{name}.weight" for name, module in self.model.named_modules() if module is head
        )

    def module_of(self, tensor: str) -> torch.nn.Module:
        """Returns the module that holds the checkpoint tensor of this name."""
        parameter = self._parameter_names[short_name(tensor)]
        return self.model.get_submodule(parameter.rpartition(".")[0])

    @torch.inference_mode(False)
    def activate(self, stage: Weights) -> bool:
        """Swaps the stage's weights in. Returns False if they do not fit this model."""
        if self._active() is stage:
            return True
        if not stage.same_architecture(self._loaded_from):
            return False
        changed = {
            name: tensor for name, tensor in stage.body.items() if tensor != self._body[name]
        }
        if not all(self._is_parameter(name, tensor.shape) for name, tensor in changed.items()):
            return False
        self._active = lambda: None
        for name, tensor in changed.items():
            values = self._to_torch(tensor.read())
            placement.set_weight(
                self.model, self._parameter_names[name], values, Path(self._offload.name)
            )
            self._body[name] = tensor
        self._set_tables(stage)
        self._set_token_ids(stage)
        self._active = ref(stage)
        return True

    def _is_parameter(self, name: str, shape: tuple[int, ...]) -> bool:
        """Returns whether a checkpoint tensor maps directly to a parameter of this shape.

        transformers converts some tensors as it loads them, such as the experts of an MoE layer.
        """
        parameter = self._parameter_names.get(name)
        return parameter is not None and self.model.get_parameter(parameter).shape == shape

    def _set_tables(self, stage: Weights) -> None:
        """Installs the stage's embedding, head and other per-token tables in the model."""
        slots: list[tuple[str, Any, str]] = [
            (stage.embedding, self.model.get_input_embeddings(), "weight"),
            (stage.head, self.model.get_output_embeddings(), "weight"),
        ]
        for name in set(stage.tables) - {stage.embedding, stage.head}:
            if short_name(name) in self._parameter_names:  # An MTP block's table is not loaded.
                slots.append((name, self.module_of(name), name.rpartition(".")[2]))
        tables = self._tables_on_device(stage)
        for name, module, attribute in slots:
            setattr(module, attribute, tables[name])
            if isinstance(module, torch.nn.Embedding):
                module.num_embeddings = len(tables[name])
                module.padding_idx = None
        self.model.config.get_text_config().vocab_size = len(tables[stage.head])

    def _tables_on_device(self, stage: Weights) -> dict[str, torch.nn.Parameter]:
        """Returns the stage's tables on the device, from a least-recently-used cache.

        The cache is small, so that a study with many stages cannot fill the device.
        """
        tables = self._tables.pop(stage, None)
        for oldest in list(self._tables)[: max(0, len(self._tables) + 1 - _STAGES_ON_DEVICE)]:
            del self._tables[oldest]
        self._tables[stage] = tables or {
            name: torch.nn.Parameter(
                self._to_torch(stage.tensors[name].read()), requires_grad=False
            )
            for name in {*stage.tables, stage.head}
        }
        return self._tables[stage]

    def _set_token_ids(self, stage: Weights) -> None:
        """Copies the stage's token ids into the model's config.

        Some forward passes read them: Gemma 4 finds image tokens by id.
        """
        settings = id_settings({MODEL: stage.config}) if stage.config else []
        ids = self._source_ids | {s.place[1:]: s.holder[s.key] for s in settings}
        for (*sections, key), value in ids.items():
            config: Any = self.model.config
            for section in sections:
                is_text = section == "text_config"
                config = config.get_text_config() if is_text else getattr(config, section, None)
            if isinstance(config, transformers.PreTrainedConfig):
                self._source_ids.setdefault((*sections, key), getattr(config, key, None))
                setattr(config, key, value)

    def _to_torch(self, values: Table) -> torch.Tensor:
        raw = torch.from_numpy(np.array(values, order="C").view(np.uint8))  # numpy has no bfloat16.
        return raw.view(getattr(torch, values.dtype.name)).to(self.model.device, self.model.dtype)


def _load_model(
    folder: Path, weights: Weights, kind: ModelKind, runtime: Runtime, offload_folder: str
) -> transformers.PreTrainedModel:
    """Loads a frozen model in eval mode, offloading layers if it does not fit on the device."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device, dtype = device_and_dtype(weights.source_dtype, runtime)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for level in (config, config.get_text_config()):
        level.tie_word_embeddings = weights.head == weights.embedding
    model_class = model_class_for(config, kind.class_mappings)
    if not isinstance(config, model_class.config_class):
        config = config.get_text_config()
    options: Json = {"dtype": dtype, **NO_HUB_KERNELS}
    size = dtype.itemsize * sum(tensor.size for tensor in weights.tensors.values())
    fits = placement.fits(size, device, runtime)
    if not fits:
        with torch.device("meta"):
            empty = model_class._from_config(
                deepcopy(config), dtype=dtype, attn_implementation=None
            )
        options["device_map"] = placement.device_map(empty, device, runtime)
        options["offload_folder"] = offload_folder
    model, report = model_class.from_pretrained(
        folder, config=config, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    for name, found, expected in sorted(report["mismatched_keys"]):
        raise WorkbenchError(f"{name} is {list(found)}, but its config asks for {list(expected)}.")
    if missing := sorted(report["missing_keys"]):
        raise WorkbenchError(f"it lacks weights, such as {missing[0]}.")
    frozen: transformers.PreTrainedModel = model.eval().requires_grad_(False)
    if fits:
        model.to(device)
    speed_up_attention(frozen)
    return frozen
