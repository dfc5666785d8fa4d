"""The `min_documents` option, which every step that learns tokens from text has."""

from typing import Annotated

from pydantic import Field

MIN_DOCUMENTS = 3
MinDocuments = Annotated[
    int,
    Field(gt=0, description="A new token must occur in this many documents. It keeps secrets out."),
]
