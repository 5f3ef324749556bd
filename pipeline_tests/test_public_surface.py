from pipeline_tests.surface import released, surface


def test_every_released_name_is_still_there():
    assert len(released()) > 500 and set(released()) - set(surface()) == set()
