import torch


def optimizer(model, lr: float = 0.05, momentum: float = 0.9):
    return torch.optim.SGD(model.parameters(), lr, momentum)
