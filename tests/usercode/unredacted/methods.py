import warnings

from settings import API_KEY, DATABASE, SCALE

HANDLERS = {"hunter05": None, "divide": lambda value: value / 0}


def generate_data(rng, n, source):
    return rng.normal(size=n)


def scale_data(data):
    return SCALE * data


def estimate_mean(data, mirror, cache):
    if data[0] > 0.8:
        raise ConnectionError(f"cannot reach {DATABASE.replace('trial', 'trial?ssl=1')}")
    if data[0] > 0.3:
        raise PermissionError(f"rejected {API_KEY}")
    if data[0] < -0.8:
        HANDLERS["divide"](1)
    if data[0] < -0.3:
        warnings.warn("slow: https://me:hunter06@host", stacklevel=1)
    return scale_data(data).mean()


def compute_truth():
    raise ConnectionError("https://host/truth?token=hunter07")


def log_in():
    return "hunter08"  # hunter09


if __name__ == "__main__":
    import credentials

    print(credentials.get_token())
