//! The settings of kube-vip.

use std::net::{IpAddr, Ipv4Addr};

use kubeplant_inventory::Value;
use secrecy::SecretString;

use super::declare::choice;
use super::types::from_line;
use super::{Domain, Setting, Shape, Version, Word, settings};

choice!(Forwarding {
    Local = "local", Masquerade = "masquerade", Tunnel = "tunnel", Direct = "directroute", Bypass = "bypass"
});
choice!(NameFamily { First = "first", Ipv4 = "ipv4", Ipv6 = "ipv6", Dual = "dual" });

/// A router in kube-vip's own notation, which may hold a password.
#[derive(Clone, Default)]
pub struct Peer(pub SecretString);

from_line!(Peer, Shape::Text("ADDRESS:AS[:PASSWORD[:MULTIHOP]]"), Peer::default(), |text| {
    let (peer, options) = text.split_once('/').map_or((text, None), |(peer, more)| (peer, Some(more)));
    let (address, rest) = match peer.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => peer.split_once(':'),
    }
    .ok_or_else(String::new)?;
    let parts: Vec<&str> = rest.split(':').collect();
    let is_option = |option: &str| option.starts_with("mpbgp_") && option.contains('=');
    let fits = address.parse::<IpAddr>().is_ok()
        && parts[0].parse::<u32>().is_ok()
        && parts.get(2).is_none_or(|multihop| ["true", "false", "True", "False"].contains(multihop))
        && parts.len() <= 3
        && options.is_none_or(|options| options.split(';').all(is_option))
        && !text.contains(',');
    let why = "it has another form; a password with one of , : / goes in kube_vip_bgp_peerpass";
    if fits { Ok(Peer(text.into())) } else { Err(why.into()) }
});

settings! {
    #[allow(non_snake_case, reason = "a field has its variable's name")]
    pub struct VipSettings {
        /// kube-vip's version, from 0.9 on.
        kube_vip_version: Version = "1.0.3";
        /// Its image.
        kube_vip_image_repo: Word = "{{ github_image_repo }}/kube-vip/kube-vip{{ {'masquerade': '-iptables'}.get(kube_vip_lb_fwdmethod, '') }}";
        /// That image's tag.
        kube_vip_image_tag: Word = "v{{ kube_vip_version | string | regex_replace('^v', '') }}";
        /// Whether the control planes share `kube_vip_address`.
        kube_vip_controlplane_enabled: bool = "false";
        /// The virtual address of the API. It is in the API servers' certificates.
        kube_vip_address: Option<Ipv4Addr> = "";
        /// Whether the control planes hold the addresses of the Services of the type LoadBalancer.
        kube_vip_services_enabled: bool = "false";
        /// The prefix length that each virtual IPv4 address gets.
        kube_vip_cidr: u8 = "32";
        /// Which addresses of a Service's host name are used.
        kube_vip_dns_mode: NameFamily = "first";
        /// Whether the addresses are announced with ARP.
        kube_vip_arp_enabled: bool = "false";
        /// Whether they are announced with BGP.
        kube_vip_bgp_enabled: bool = "false";
        /// Whether only one control plane announces the API's address. With ARP alone, that is always so.
        kube_vip_leader_election_enabled: bool = "{{ kube_vip_arp_enabled }}";
        /// Whether each Service has a leader of its own.
        kube_vip_enableServicesElection: bool = "false";
        /// The Lease for the API's address.
        kube_vip_leasename: Domain = "plndr-cp-lock";
        /// The Lease for the Services' addresses.
        kube_vip_svc_leasename: Domain = "plndr-svcs-lock";
        /// After how many seconds another takes the place of a silent leader.
        kube_vip_leaseduration: u32 = "5";
        /// After how many seconds a leader that cannot renew its Lease gives up.
        kube_vip_renewdeadline: u32 = "3";
        /// The seconds between two tries.
        kube_vip_retryperiod: u32 = "1";
        /// Whether the leader's Node gets a label.
        kube_vip_enable_node_labeling: bool = "false";
        /// Whether the leader spreads connections over all API servers, with IPVS.
        kube_vip_lb_enable: bool = "false";
        /// How it forwards them.
        kube_vip_lb_fwdmethod: Forwarding = "local";
    }
}

settings! {
    /// Each control plane has its own.
    pub struct HostVipSettings {
        /// The link for kube-vip's addresses. By default, that of the default route.
        kube_vip_interface: Option<Word> = "";
        /// Another link for those of the Services, or `auto`.
        kube_vip_services_interface: Option<Word> = "";
        /// kube-vip's router id. By default, `ip`.
        kube_vip_bgp_routerid: Option<Ipv4Addr> = "";
        /// Its AS number.
        kube_vip_local_as: u32 = "65000";
        /// A router that it peers with.
        kube_vip_bgp_peeraddress: Option<IpAddr> = "";
        /// That router's AS number.
        kube_vip_bgp_peeras: u32 = "65000";
        /// That router's password.
        kube_vip_bgp_peerpass: Option<SecretString> = "";
        /// More routers that it peers with.
        kube_vip_bgppeers: Vec<Peer> = "[]";
        /// The address from which it connects to them.
        kube_vip_bgp_sourceip: Option<IpAddr> = "";
        /// Or else the link.
        kube_vip_bgp_sourceif: Option<Word> = "";
    }
}
