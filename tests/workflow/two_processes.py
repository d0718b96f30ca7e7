"""Run by torchrun: train with each of the given settings."""

import json
import sys

import torch

from gaitkernels.training import train
from gaitkernels.training.processes import process_group

with process_group(torch.device("cpu")):
    for settings in json.loads(sys.argv[1]):
        train(**settings, device="cpu")
