"""Gait-ViT's accuracy: naming known subjects from walks that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from gaitkernels.data.dropped import Dropped
from gaitkernels.data.walk import Walk
from gaitkernels.evaluation.recognizer import Recognizer


@dataclass(frozen=True)
class ClosedSet:
    """Percentages correct: of single cycles, as in the paper, and of walks, by their cycles' mean probability."""

    subjects: int
    cycles: int
    walks: int
    cycle_accuracy: float
    walk_accuracy: float
    dropped: Dropped

    def __str__(self) -> str:
        return self.dropped.after(
            f"Closed-set accuracy among {self.subjects:,} known subjects (not comparable with cross-view rank-1):\n"
            f"{self.cycle_accuracy:.2f}% of {self.cycles:,} gait energy images\n"
            f"{self.walk_accuracy:.2f}% of {self.walks:,} walks"
        )


def closed_set(recognizer: Recognizer, walks: Sequence[Walk], dropped: Dropped) -> ClosedSet:
    classes = {subject: index for index, subject in enumerate(recognizer.extras["train_subjects"])}
    cycles = right_cycles = seen = right_walks = 0
    for walk, logits in recognizer.classify(walks, dropped):
        cycles += len(logits)
        right_cycles += int((logits.argmax(1) == classes[walk.subject]).sum())
        seen += 1
        right_walks += int(logits.softmax(1).mean(0).argmax()) == classes[walk.subject]
    return ClosedSet(len(classes), cycles, seen, 100 * right_cycles / cycles, 100 * right_walks / seen, dropped)
