"""A module per kind of object. The other layers loop over KINDS."""

from rabbit_setup._kinds.base import Kind
from rabbit_setup._kinds.binding import BINDING
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._kinds.parameter import GLOBAL_PARAMETER, PARAMETER
from rabbit_setup._kinds.permission import PERMISSION, TOPIC_PERMISSION
from rabbit_setup._kinds.policy import OPERATOR_POLICY, POLICY
from rabbit_setup._kinds.queue import QUEUE
from rabbit_setup._kinds.user import USER
from rabbit_setup._kinds.vhost import VHOST

# In the order of creation; deletion runs backwards. Policies come before queues, since a queue that is
# declared while a policy is written can miss it. Shovels come after, or they would declare their own.
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        VHOST,
        USER,
        GLOBAL_PARAMETER,
        PERMISSION,
        EXCHANGE,
        TOPIC_PERMISSION,
        OPERATOR_POLICY,
        POLICY,
        QUEUE,
        BINDING,
        PARAMETER,
    )
}
