"""Using trained models: accuracy tables, embeddings and identification."""

from gaitkernels.evaluation.accuracy import evaluate
from gaitkernels.evaluation.cross_view import rank1
from gaitkernels.evaluation.embeddings import Embeddings, embed
from gaitkernels.evaluation.identification import identify
from gaitkernels.evaluation.protocols import Protocol

__all__ = ["Embeddings", "Protocol", "embed", "evaluate", "identify", "rank1"]
