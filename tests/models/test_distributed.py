import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gaitkernels import GaitFM, TripletLoss
from gaitkernels.data import synthetic
from tests.accuracy import assert_close


def gradients(rows, wrap):
    """In eval mode, so that only the loss joins the processes. Each subject has a clip in both."""
    torch.manual_seed(0)
    model, clips = GaitFM(classes=2, height=8).eval(), torch.from_numpy(synthetic.clips(4, 6)[:, :, 32::4, ::2].copy())
    wrapped = wrap(model)
    embeddings, logits = wrapped(clips[rows])
    (TripletLoss()(embeddings, torch.tensor([0, 1, 0, 1])[rows]) + logits.mean()).backward()
    return [parameter.grad for parameter in model.parameters()]


def process(rank, folder):
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    torch.save(gradients(slice(2 * rank, 2 * rank + 2), DistributedDataParallel), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_get_the_global_batchs_gradients(tmp_path):
    torch.multiprocessing.spawn(process, (tmp_path,), nprocs=2)
    expected = gradients(slice(None), lambda model: model)
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, 1e-4)
