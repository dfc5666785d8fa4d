"""The torch model: one loaded body, into which each stage's tables are swapped."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import transformers

from workbench.checkpoint.checkpoint import Checkpoint
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.subject import Subject


class Network:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.model = _load(checkpoint)
        self._slots = self._find_slots(checkpoint)
        self._parameters: WeakKeyDictionary[Subject, dict[str, torch.nn.Parameter]]
        self._parameters = WeakKeyDictionary()

    def with_tables_of(self, subject: "Subject") -> transformers.PreTrainedModel:
        if subject not in self._parameters:
            self._parameters[subject] = {
                name: torch.nn.Parameter(
                    torch.from_numpy(table.astype(np.float32)).to(
                        self.model.device, self.model.dtype
                    ),
                    requires_grad=False,
                )
                for name, table in subject.tables.items()
            }
        for name, module, attribute in self._slots:
            setattr(module, attribute, self._parameters[subject][name])
            if isinstance(module, torch.nn.Embedding):
                module.num_embeddings, module.padding_idx = len(subject.embedding), None
        self.model.config.get_text_config().vocab_size = len(subject.embedding)
        return self.model

    def _find_slots(self, checkpoint: Checkpoint) -> list[tuple[str, Any, str]]:
        """Where each table goes. Names in the file and in the model differ by their prefixes."""
        slots: list[tuple[str, Any, str]] = [
            (checkpoint.embedding, self.model.get_input_embeddings(), "weight"),
            (checkpoint.head or checkpoint.embedding, self.model.get_output_embeddings(), "weight"),
        ]
        for table in checkpoint.table_names:
            tail = table.split(".")[-2:]
            for name, _ in self.model.named_parameters():
                path, _, attribute = name.rpartition(".")
                module = self.model.get_submodule(path)
                taken = any(slot[1:] == (module, attribute) for slot in slots)
                if name.split(".")[-2:] == tail and not taken:
                    slots.append((table, module, attribute))
        return slots


def _load(checkpoint: Checkpoint) -> transformers.PreTrainedModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        for level in (config, config.get_text_config()):
            level.tie_word_embeddings = checkpoint.head is None
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            config=config,
            # Most processors have no fast 16-bit products.
            dtype=torch.float32 if device.type == "cpu" else "auto",
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (ValueError, OSError) as error:
        raise WorkbenchError(
            f"transformers cannot load {checkpoint.source.root}: {error}"
        ) from None
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise WorkbenchError(f"{checkpoint.source.root} lacks weights, such as {missing[0]}.")
    frozen: transformers.PreTrainedModel = model.to(device).eval().requires_grad_(False)
    return frozen
