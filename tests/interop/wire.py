"""Hand-made protobuf messages and raw gRPC calls, for requests that a stock client never sends."""

import grpc

CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 400),
]


def varint(number):
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, str):
        value = value.encode()
    if not isinstance(value, bytes):
        value = value.SerializeToString()
    return varint(number << 3 | 2) + varint(len(value)) + value


def parse(message):
    """From field number to the list of its values."""
    fields, position = {}, 0

    def read_varint():
        nonlocal position
        number = shift = 0
        while True:
            byte = message[position]
            position += 1
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return number

    while position < len(message):
        tag = read_varint()
        if tag & 7 == 0:
            value = read_varint()
        else:
            size = {1: 8, 5: 4}.get(tag & 7) or read_varint()
            value = message[position : position + size]
            position += size
        fields.setdefault(tag >> 3, []).append(value)
    return fields


class Service:
    def __init__(self, address, name, *options):
        self.channel = grpc.insecure_channel(address, [*CHANNEL_OPTIONS, *options])
        self.name = name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def method(self, name):
        return self.channel.unary_unary(f"/{self.name}/{name}")

    def __call__(self, method, *fields):
        return parse(self.method(method)(b"".join(fields), timeout=30))

    def error(self, method, *fields):
        """The name of the status code, and the message."""
        try:
            self(method, *fields)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", ""


def master(address):
    return Service(address, "tensorflow.MasterService")


def worker(address):
    return Service(address, "tensorflow.WorkerService")
