"""The pictures that the papers argue with."""

from gaitkernels.pictures.attention import plot_attention
from gaitkernels.pictures.cycles import plot_cycles
from gaitkernels.pictures.energy_images import write_geis
from gaitkernels.pictures.heat_map import plot_heat_map
from gaitkernels.pictures.tsne import plot_tsne

__all__ = ["plot_attention", "plot_cycles", "plot_heat_map", "plot_tsne", "write_geis"]
