"""The torch model: one loaded body, into which each stage's own tensors are swapped."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

import numpy as np
import torch
import transformers

from workbench.checkpoint import placement
from workbench.checkpoint.attention import speed_up_attention
from workbench.checkpoint.checkpoint import Checkpoint
from workbench.checkpoint.configs import MODEL, id_settings
from workbench.checkpoint.device import device_and_dtype
from workbench.checkpoint.tensors import Table, short_name
from workbench.errors import WorkbenchError
from workbench.files import Json
from workbench.stock.worker import NO_HUB_KERNELS

if TYPE_CHECKING:
    from workbench.subject import Subject


_STAGES_ON_DEVICE = 2
"""A student and its teacher, or the base and the stage that is scored beside it."""


class Network:
    @torch.inference_mode(False)  # Its tensors must serve for training too.
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._spill = TemporaryDirectory(prefix="workbench-")
        self.model = _load(checkpoint, self._spill.name)
        head = self.model.get_output_embeddings()
        self.head_name = next(f"{n}.weight" for n, m in self.model.named_modules() if m is head)
        self._names = {short_name(name): name for name, _ in self.model.named_parameters()}
        self._slots = self._find_slots(checkpoint)
        self._stand_ins: Mapping[str, object] = {}
        self._tables: WeakKeyDictionary[Subject, dict[str, torch.nn.Parameter]]
        self._tables = WeakKeyDictionary()
        self._renumbered = False
        self._present: Callable[[], Subject | None] = lambda: None

    @torch.inference_mode(False)
    def become(self, subject: "Subject") -> transformers.PreTrainedModel:
        """Swapping tables costs nothing. Stand-ins in the body are copied in, and later out."""
        if self._present() is subject:
            return self.model
        self._present = ref(subject)
        if subject.stand_ins != self._stand_ins:
            for name in {*subject.stand_ins, *self._stand_ins} - {*subject.table_names}:
                own, values = self._names[short_name(name)], self._tensor(subject.weight(name))
                placement.set_weight(self.model, own, values, Path(self._spill.name))
            self._stand_ins = subject.stand_ins
        tables = self._tables_of(subject)
        head = (subject.head_name, self.model.get_output_embeddings(), "weight")
        for name, module, attribute in (*self._slots, head):
            setattr(module, attribute, tables[name])
            if isinstance(module, torch.nn.Embedding):
                module.num_embeddings, module.padding_idx = subject.rows, None
        self.model.config.get_text_config().vocab_size = len(tables[subject.head_name])
        if subject.edited_tables or self._renumbered:
            self._set_token_ids(subject)
        return self.model

    def _set_token_ids(self, subject: "Subject") -> None:
        """A model may treat some tokens apart by their ids, as Gemma 4 does an image's."""
        self._renumbered = True
        text = self.model.config.get_text_config()
        for setting in id_settings({MODEL: subject.configs[MODEL]}):
            holder: Any = self.model.config
            for key in setting.place[1:-1]:
                holder = text if key == "text_config" else getattr(holder, key, None)
            if isinstance(holder, transformers.PreTrainedConfig):
                setattr(holder, setting.key, setting.holder[setting.key])

    def _tables_of(self, subject: "Subject") -> dict[str, torch.nn.Parameter]:
        """Only the latest few stages keep theirs on the device, so a study cannot fill it."""
        tables = self._tables.pop(subject, None)
        for oldest in list(self._tables)[: max(0, len(self._tables) + 1 - _STAGES_ON_DEVICE)]:
            del self._tables[oldest]
        self._tables[subject] = tables or {
            name: torch.nn.Parameter(self._tensor(subject.weight(name)), requires_grad=False)
            for name in {*subject.table_names, subject.head_name}
        }
        return self._tables[subject]

    def module_of(self, tensor: str) -> torch.nn.Module:
        return self.model.get_submodule(self._names[short_name(tensor)].rpartition(".")[0])

    def _tensor(self, values: Table) -> torch.Tensor:
        raw = torch.from_numpy(np.array(values, order="C").view(np.uint8))  # numpy has no bfloat16.
        return raw.view(getattr(torch, values.dtype.name)).to(self.model.device, self.model.dtype)

    def _find_slots(self, checkpoint: Checkpoint) -> list[tuple[str, Any, str]]:
        """Where each table but the head goes. transformers has no place for an MTP block's."""
        slots: list[tuple[str, Any, str]] = [
            (checkpoint.embedding, self.model.get_input_embeddings(), "weight")
        ]
        for name in set(checkpoint.table_names) - {checkpoint.embedding, checkpoint.head}:
            if short_name(name) in self._names:
                slots.append((name, self.module_of(name), name.rpartition(".")[2]))
        return slots


def _load(checkpoint: Checkpoint, spill: str) -> transformers.PreTrainedModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device, dtype = device_and_dtype(checkpoint.tensors[checkpoint.embedding].dtype)
    try:
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        for level in (config, config.get_text_config()):
            level.tie_word_embeddings = checkpoint.head is None
        # Some families with vision have no class for their text alone.
        with_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        loader: Any = transformers.AutoModelForCausalLM
        if with_vision and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            loader = transformers.AutoModelForImageTextToText
        options: Json = {"dtype": dtype, "trust_remote_code": False, **NO_HUB_KERNELS}
        size = dtype.itemsize * sum(tensor.size for tensor in checkpoint.tensors.values())
        if not (whole := placement.fits(size, device)):
            with torch.device("meta"):
                settings = {key: v for key, v in options.items() if key != "use_kernels"}
                empty = loader.from_config(deepcopy(config), **settings)
            options |= {"device_map": placement.device_map(empty, device), "offload_folder": spill}
        loaded = loader.from_pretrained(
            checkpoint.folder, config=config, output_loading_info=True, **options
        )
    except (ValueError, OSError, RuntimeError) as error:
        raise WorkbenchError(
            f"transformers cannot load {checkpoint.source.root}: {error}"
        ) from None
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise WorkbenchError(f"{checkpoint.source.root} lacks weights, such as {missing[0]}.")
    frozen: transformers.PreTrainedModel = model.eval().requires_grad_(False)
    if whole:
        model.to(device)
    speed_up_attention(frozen)
    return frozen
