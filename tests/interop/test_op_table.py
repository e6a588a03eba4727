"""Clients omit default attributes and name outputs, so each row must say what TensorFlow's registry says."""

import base64

from google.protobuf import json_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.framework import op_def_registry


def parse_signature(signature):
    def encode(key, value):
        """flowctl shows bytes as text, and protobuf's JSON wants base64."""
        if isinstance(value, dict):
            return {name: encode(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [encode(key, item) for item in value]
        return base64.b64encode(value.encode()).decode() if key == "s" else value

    return json_format.ParseDict(encode("", signature), op_def_pb2.OpDef(), ignore_unknown_fields=True)


def arguments(definitions):
    return [(d.name, d.type, d.type_attr, d.number_attr, d.type_list_attr, d.is_ref) for d in definitions]


def attributes(definitions):
    return {d.name: (d.type, d.default_value if d.HasField("default_value") else None) for d in definitions}


def test_signatures_match_tensorflow(shared_server):
    rows = shared_server.json("ops")["ops"]
    differences = []
    for row in rows:
        ours, theirs = parse_signature(row["signature"]), op_def_registry.get(row["name"])
        if theirs is None:
            differences.append(f"{row['name']} is not an op")
            continue
        for read, name in (arguments, "input_arg"), (arguments, "output_arg"), (attributes, "attr"):
            if read(getattr(ours, name)) != read(getattr(theirs, name)):
                differences.append(f"{row['name']}: {read(getattr(ours, name))} != {read(getattr(theirs, name))}")
    assert len(rows) > 300 and not differences, "\n".join(differences)
