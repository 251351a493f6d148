def one_pass(x):
    return x.max(dim=1)


def two_passes(x):
    return x.amax(dim=1), x.argmax(dim=1)
