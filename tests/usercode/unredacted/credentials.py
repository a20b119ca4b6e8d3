def get_token():
    return "hunter04"
