//! The commands that need no host, through the binary.

mod cloud;
mod configuration;
mod corpus;
mod crio;
mod defaults;
mod explain;
mod init;
mod mistakes;
mod networks;
mod old;
mod playbooks;
mod reports;
mod secrets;
mod shipping;
mod site;
mod vip;
mod waivers;
