"""The kubelet's gRPC messages, declared apart from the product's .proto files.

A wrong field number in one of the two then shows as a failed test. A field is written
"name=number", with ":type" unless it is a string and with "[]" if it repeats. All are proto2,
which is the same on the wire and tells an absent value from a zero.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from lab.util import Json

MESSAGES = {
    "Empty": "",
    # Registration
    "PluginInfo": "type=1 name=2 endpoint=3 supported_versions=4[]",
    "RegistrationStatus": "plugin_registered=1:bool error=2",
    # DRA
    "ClaimsRequest": "claims=1:Claim[]",
    "Claim": "namespace=1 uid=2 name=3 resource_handle=4 structured_resource_handle=5:Handle[]",
    "PrepareResponse": "claims=1:PrepareEntry[]",
    "PrepareEntry": "key=1 value=2:PrepareResult",
    "PrepareResult": "devices=1:Device[] error=2",
    "Device": "request_names=1[] pool_name=2 device_name=3 cdi_device_ids=4[] share_id=5",
    "UnprepareResponse": "claims=1:UnprepareEntry[]",
    "UnprepareEntry": "key=1 value=2:UnprepareResult",
    "UnprepareResult": "error=1",
    # DRA on Kubernetes 1.30
    "OldPrepareResponse": "claims=1:OldPrepareEntry[]",
    "OldPrepareEntry": "key=1 value=2:OldPrepareResult",
    "OldPrepareResult": "cdi_devices=1[] error=2",
    "Handle": "vendorClassParameters=1:Raw vendorClaimParameters=2:Raw nodeName=4 "
    "results=5:Allocation[]",
    "Raw": "raw=1",
    "Allocation": "vendorRequestParameters=1:Raw allocationResultModel=2:AllocationModel",
    "AllocationModel": "namedResources=1:Named",
    "Named": "name=1",
    "ResourcesResponse": "resources=1:ResourceModel[]",
    "ResourceModel": "namedResources=1:Instances",
    "Instances": "instances=1:Instance[]",
    "Instance": "name=1 attributes=2:Attribute[]",
    "Attribute": "name=1 attributeValue=2:Value",
    "Value": "bool=2:bool string=5 quantity=6:Quantity int=7:int64 intSlice=8:Ints "
    "stringSlice=9:Strings version=10",
    "Quantity": "string=1",
    "Ints": "ints=1:int64[]",
    "Strings": "strings=1[]",
    # Health
    "HealthResponse": "devices=1:DeviceHealth[]",
    "DeviceHealth": "device=1:DeviceIdentifier health=2:int32 last_updated_time=3:int64 "
    "health_check_timeout_seconds=4:int64 message=5",
    "DeviceIdentifier": "pool_name=1 device_name=2",
    # PodResources
    "PodResourcesResponse": "pod_resources=1:PodResources[]",
    "PodResources": "name=1 namespace=2 containers=3:ContainerResources[]",
    "ContainerResources": "name=1 dynamic_resources=5:DynamicResource[]",
    "DynamicResource": "class_name=1 claim_name=2 claim_namespace=3 "
    "claim_resources=4:ClaimResource[]",
    "ClaimResource": "cdi_devices=1:Named[] driver_name=2 pool_name=3 device_name=4 share_id=5",
}


def _compile() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="lab.proto", package="lab", syntax="proto2")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for text in fields.split():
            name, _, rest = text.removesuffix("[]").partition("=")
            number, _, kind = rest.partition(":")
            label = field.LABEL_REPEATED if text.endswith("[]") else field.LABEL_OPTIONAL
            added = message.field.add(name=name, number=int(number), label=label)
            if kind in MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".lab.{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper() or 'STRING'}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    factory = message_factory.MessageFactory(pool)
    return {
        name: factory.GetPrototype(pool.FindMessageTypeByName(f"lab.{name}")) for name in MESSAGES
    }


_CLASSES = _compile()


def encode(message: str, fields: Json) -> bytes:
    return json_format.ParseDict(fields, _CLASSES[message]()).SerializeToString()


def decode(message: str, data: bytes) -> Json:
    """Return the fields that are present; a repeated field is always there, as a list."""
    return _plain(_CLASSES[message].FromString(data))


def _plain(value: Any) -> Any:
    if not hasattr(value, "DESCRIPTOR"):
        return value
    result = {}
    for field in value.DESCRIPTOR.fields:
        content = getattr(value, field.name)
        if field.label == field.LABEL_REPEATED:
            result[field.name] = [_plain(each) for each in content]
        elif value.HasField(field.name):
            result[field.name] = _plain(content)
    return result
