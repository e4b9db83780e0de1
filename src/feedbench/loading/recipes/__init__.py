"""How a view is made from a picture: the Recipe, its steps, and where recipes come from.

    draws, geometry, steps, warps, erasing, recipe    a Recipe, and the rows of operations that it draws for the kernel
    choosing, views, presets, stock                   recipes from crop options or a name, and the same in torchvision
    translation, reading, from_*, policies            recipes from a user's transform
    python_steps, generators, finishing               what is left to Python, and to a GPU

Making a Recipe imports neither torch nor the library of a transform.
"""
