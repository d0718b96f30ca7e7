from argparse import ArgumentParser, Namespace

from gaitkernels.doctor import Diagnosis, diagnose


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="the default is the current GPU, or the CPU if there is none")


def run(arguments: Namespace) -> Diagnosis:
    diagnosis = diagnose(arguments.device)
    if not diagnosis.healthy:
        raise FloatingPointError(f"an operator disagrees with its reference\n\n{diagnosis}")
    return diagnosis
