"""FPSL's Triton kernels.

A *slab* is one time tile of one clip. Between layers, activations are planes `[plane, slab, H, W, C]`, so clips of
different lengths lie end to end with no padding, and each plane is a batch of channels-last images.

Each pixel of a slab has an *occupancy* word. Bit i is clear if frame i of the slab's window is zero in every channel.
Pixels whose window is all zero are neither written nor read, and hold arbitrary values. A convolution's *reach* is the
same word for a pixel's 3x3 neighbourhood, so its frame j is exactly zero where bits j to j + 2 are clear.

One layer is `table` (which pixels to compute), `weights`, `convolve`, then `finish` (back to frames, pooling,
activation and on to the next layer's planes). `planes` takes the first layer's frames in.
"""
