//! Ansible's connection variables that take effect.

use super::{Entry, Shape};

const TEXT: Shape = Shape::Text("one line of text");

const fn entry(name: &'static str, shape: Shape, description: &'static str) -> Entry {
    Entry { name, description, default: None, shape }
}

#[rustfmt::skip]
pub const CONNECTION: &[Entry] = &[
    entry("ansible_host", TEXT, "Where SSH finds the host. By default, its name."),
    entry("ansible_ssh_host", TEXT, "The same as `ansible_host`."),
    entry("ansible_port", Shape::Integer, "The host's SSH port."),
    entry("ansible_ssh_port", Shape::Integer, "The same as `ansible_port`."),
    entry("ansible_user", TEXT, "The account to log in as."),
    entry("ansible_ssh_user", TEXT, "The same as `ansible_user`."),
    entry("ansible_private_key_file", TEXT, "The key to log in with."),
    entry("ansible_ssh_private_key_file", TEXT, "The same as `ansible_private_key_file`."),
    entry("ansible_password", TEXT, "The password to log in with."),
    entry("ansible_ssh_pass", TEXT, "The same as `ansible_password`."),
    entry("ansible_ssh_password", TEXT, "The same as `ansible_password`."),
    entry("ansible_become_password", TEXT, "The password for sudo."),
    entry("ansible_become_pass", TEXT, "The same as `ansible_become_password`."),
    entry("ansible_sudo_pass", TEXT, "The same as `ansible_become_password`."),
    entry("ansible_become_method", TEXT, "How to become root: only sudo."),
    entry("ansible_become_user", TEXT, "The account to become: only root."),
    entry("ansible_connection", TEXT, "How the host is reached: ssh, or local for this machine."),
    entry("ansible_ssh_args", TEXT, "Options for ssh."),
    entry("ansible_ssh_common_args", TEXT, "More options for ssh. A proxy here replaces the bastion."),
    entry("ansible_ssh_extra_args", TEXT, "More options for ssh, after those."),
    entry("ansible_ssh_executable", TEXT, "The ssh program."),
    entry("ansible_timeout", Shape::Integer, "How many seconds the host has to answer."),
    entry("ansible_ssh_timeout", Shape::Integer, "The same as `ansible_timeout`."),
];
