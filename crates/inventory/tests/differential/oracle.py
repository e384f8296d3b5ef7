"""Asks ansible-core about an inventory: oracle.py templates|patterns INVENTORY < JSON > JSON."""

import json
import sys

from ansible.errors import AnsibleUndefinedVariable
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
from ansible.template import Templar
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager

init_plugin_loader()
loader = DataLoader()
inventory = InventoryManager(loader, [sys.argv[2]])


def templates(count):
    manager = VariableManager(loader, inventory)
    HostVars(inventory, manager, loader)
    variables = manager.get_vars(host=inventory.get_host("cp1.example.com"))
    for i in range(count):
        try:
            yield ["ok", json.loads(Templar(loader, variables).template("{{ [t%d] | to_json }}" % i))[0]]
        except Exception:
            try:
                Templar(loader, variables).template(variables["t%d" % i])
            except AnsibleUndefinedVariable:
                yield ["undefined"]
                continue
            except Exception:
                pass
            yield ["error"]


def patterns(limits):
    for limit in limits:
        inventory.subset(limit)
        try:
            yield sorted(host.name for host in inventory.get_hosts())
        except Exception:
            yield []


json.dump(list(globals()[sys.argv[1]](json.load(sys.stdin))), sys.stdout)
