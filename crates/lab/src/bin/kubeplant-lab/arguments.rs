//! The command line.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use kubeplant_lab::{Action, Fault, Protocol, Source};

/// Disposable test hosts: Debian with systemd and sshd, on a private network. Needs root.
///
/// Everything is kept under $KUBEPLANT_LAB_DIR (default /var/tmp/kubeplant-lab).
/// A HOST is written 2 or node2.
#[derive(Parser)]
#[command(name = "kubeplant-lab", version)]
pub enum Arguments {
    /// Build the hosts' file system and the mirror, if they are missing
    Build {
        /// `packages` or `upstream` [default: packages where micromamba is installed]
        #[arg(long)]
        source: Option<Source>,
        /// Also remove older builds that no lab uses
        #[arg(long)]
        prune: bool,
    },
    /// Start a lab with fresh hosts, replacing any lab of that name
    Up {
        lab: String,
        #[arg(long, default_value_t = 3)]
        hosts: u32,
        /// `packages` or `upstream` [default: packages where micromamba is installed]
        #[arg(long)]
        source: Option<Source>,
        /// Give the hosts firewalld, ufw, tinyproxy, strace, openssl and chrony, with every service off
        #[arg(long, conflicts_with = "source")]
        equipped: bool,
    },
    /// Add a host
    Add {
        lab: String,
        /// Put it on the second subnet, one router away
        #[arg(long)]
        remote: bool,
        /// Make it a virtual machine, with a kernel and a clock of its own
        #[arg(long, conflicts_with = "remote")]
        machine: bool,
        /// Let it run nothing but sshd
        #[arg(long, conflicts_with_all = ["remote", "machine"])]
        light: bool,
    },
    /// Cut the power of hosts
    Stop(Hosts),
    /// Boot stopped hosts
    Start(Hosts),
    /// Cut the power of hosts and boot them again
    Reboot(Hosts),
    /// Break the network or the mirror
    Fault {
        lab: String,
        #[command(subcommand)]
        fault: FaultArguments,
    },
    /// End every fault
    Heal { lab: String },
    /// Run a command, or a shell, on a host
    Enter {
        lab: String,
        #[arg(value_parser = host)]
        host: u32,
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Run a command, or a shell, in the lab's network at 192.0.2.1
    Outside(Program),
    /// Run a command where the lab's source is in reach: outside with a mirror, otherwise right here
    Operator(Program),
    /// Join standard input and output to a port in the lab, as ssh's ProxyCommand
    Connect {
        lab: String,
        address: IpAddr,
        port: u16,
        /// Hold the bytes back for half of this in each direction
        #[arg(long, value_name = "MS", default_value_t = 0)]
        round_trip: u64,
    },
    /// Write an inventory and print its path. With no roles given, every host is a worker and the first
    /// three (or the first of fewer) also run the control plane and etcd
    Inventory {
        lab: String,
        /// [default: inventory/ in the lab's folder]
        dir: Option<PathBuf>,
        #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = host)]
        control_plane: Vec<u32>,
        #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = host)]
        etcd: Vec<u32>,
        #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = host)]
        nodes: Vec<u32>,
    },
    /// Print a lab's folder, which has its key, ssh_config and vars.yml
    Dir { lab: String },
    /// Show the labs, their hosts and their faults
    List,
    /// Remove a lab with its hosts and their disks
    Down { lab: String },
}

#[derive(Args)]
pub struct Hosts {
    pub lab: String,
    #[arg(required = true, value_parser = host)]
    pub hosts: Vec<u32>,
}

#[derive(Args)]
pub struct Program {
    pub lab: String,
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum FaultArguments {
    /// Drop packets to ports between hosts
    Drop(Ports),
    /// Reject packets to ports between hosts
    Reject(Ports),
    /// Cut a host off from everything
    Isolate {
        #[arg(value_parser = host)]
        host: u32,
    },
    /// Cut a host off from the other hosts
    Partition {
        #[arg(value_parser = host)]
        host: u32,
    },
    /// Silently drop larger packets between hosts
    Mtu {
        bytes: u16,
        /// Only to and from these hosts
        #[arg(long, value_delimiter = ',', value_parser = host)]
        hosts: Vec<u32>,
    },
    /// Drop packets whose source is not their host's address
    SourceCheck,
    /// Turn the mirror off
    StopMirror,
    /// Cut the hosts, but not the operator, off from the mirror
    CutMirror {
        /// Refuse connections instead of dropping them
        #[arg(long)]
        reject: bool,
    },
}

#[derive(Args)]
pub struct Ports {
    #[arg(required = true, value_delimiter = ',')]
    ports: Vec<u16>,
    /// UDP instead of TCP
    #[arg(long)]
    udp: bool,
    /// Only from these hosts
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = host)]
    from: Vec<u32>,
    /// Only to these hosts
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = host)]
    to: Vec<u32>,
}

impl From<FaultArguments> for Fault {
    fn from(arguments: FaultArguments) -> Self {
        let on_ports = |action, Ports { ports, udp, from, to }| Self::Ports {
            action,
            protocol: if udp { Protocol::Udp } else { Protocol::Tcp },
            ports,
            from,
            to,
        };
        match arguments {
            FaultArguments::Drop(ports) => on_ports(Action::Drop, ports),
            FaultArguments::Reject(ports) => on_ports(Action::Reject, ports),
            FaultArguments::Isolate { host } => Self::Isolate(host),
            FaultArguments::Partition { host } => Self::Partition(host),
            FaultArguments::Mtu { bytes, hosts } => Self::MtuBlackHole { mtu: bytes, hosts },
            FaultArguments::SourceCheck => Self::SourceCheck,
            FaultArguments::StopMirror => Self::StopMirror,
            FaultArguments::CutMirror { reject } => {
                Self::CutMirror(if reject { Action::Reject } else { Action::Drop })
            }
        }
    }
}

fn host(text: &str) -> Result<u32, &'static str> {
    text.strip_prefix("node").unwrap_or(text).parse().map_err(|_| "a host is written 2 or node2")
}
