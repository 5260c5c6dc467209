"""Running a model: the guards around its equations, free runs, and the kernels."""
