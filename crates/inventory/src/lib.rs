//! Reads Ansible inventories: formats, precedence, templates and vault.
