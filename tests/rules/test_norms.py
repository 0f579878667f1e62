from service.rules.simplify.norms import centre_then_scale, gain_last, mean_of_centred


def mean(g, x, axis=-1):
    return g.mean(x, [axis], keep_dims=True)


def scaled_apart(g, x, scale, other_scale):
    return g.add(g.mul(x, scale), g.sub(g.weights(4), g.mul(mean(g, x), other_scale)))


def test_centre_then_scale(g):
    scale = g.input(3, 1)
    assert g.ops_after(centre_then_scale, scaled_apart(g, g.input(3, 4), scale, scale)) == ["MEAN", "SUB", "MUL", "ADD"]


def test_two_scales_stay_apart(g):
    g.assert_stays(
        centre_then_scale,
        scaled_apart(g, g.input(3, 4), g.input(3, 1), g.input(3, 1)),
        unlike=lambda g: scaled_apart(g, g.input(3, 4), *[g.input(3, 1)] * 2),
    )


def variance_of_centred(g, axis):
    x = g.input(4, 4)
    centred = g.sub(x, mean(g, x, axis))
    return g.sub(mean(g, g.square(centred)), g.square(mean(g, centred)))


def test_mean_of_centred(g):
    assert g.ops_after(mean_of_centred, variance_of_centred(g, -1)) == ["MEAN", "SUB", "SQUARE", "MEAN"]


def test_centred_along_another_axis(g):
    g.assert_stays(mean_of_centred, variance_of_centred(g, 0), unlike=lambda g: variance_of_centred(g, 1))


def with_gain(g, gain):
    return g.mul(g.input(3, 4), g.mul(g.rsqrt(g.exp(g.input(3, 1))), gain))


def test_gain_last(g):
    assert g.after(gain_last, with_gain(g, g.weights(4))).graphs[0].schedule()[-1].inputs[1].is_weight


def test_a_computed_gain_stays(g):
    g.assert_stays(gain_last, with_gain(g, g.input(4)), unlike=lambda g: with_gain(g, g.weights(4)))
