"""The options of a tokenizer that is still to be trained."""

from pydantic import BaseModel, ConfigDict, Field

from workbench.data.corpus import Corpus
from workbench.plugin.min_documents import MIN_DOCUMENTS, MinDocuments


class Training(BaseModel):
    """A tokenizer that is still to be trained."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    train: Corpus
    size: int = Field(default=32_000, gt=0, le=1_000_000)
    min_documents: MinDocuments = MIN_DOCUMENTS
