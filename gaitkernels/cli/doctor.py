from argparse import ArgumentParser, Namespace

from gaitkernels.cli.arguments import add_device
from gaitkernels.doctor import Diagnosis, diagnose


def add_arguments(parser: ArgumentParser) -> None:
    add_device(parser)


def run(arguments: Namespace) -> Diagnosis:
    diagnosis = diagnose(None if arguments.device == "auto" else arguments.device)
    if not diagnosis.healthy:
        raise FloatingPointError(f"{diagnosis.gpu_fault or 'an operator disagrees with its reference'}\n\n{diagnosis}")
    return diagnosis
