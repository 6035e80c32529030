import torch

# On a busy machine, threads slow thousands of tiny calls down twentyfold.
torch.set_num_threads(1)
