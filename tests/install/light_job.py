"""Watches and speeds up a stock loader, and reads its folder, where little is installed: light_job.py IMAGES"""

import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import feedbench

if __name__ == "__main__":
    recipe = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
    stock = DataLoader(datasets.ImageFolder(sys.argv[1], recipe), 4)
    watched = feedbench.watch(feedbench.speed_up(stock))
    torch.testing.assert_close(list(watched), list(stock), atol=0.1, rtol=0)
    loader = feedbench.open_loader(sys.argv[1], recipe="trivial_augment", size=16, exclude=[0])
    assert loader.show().width
    print(watched.summary()["steps"] > 0, sum(len(labels) for _, labels in loader))
