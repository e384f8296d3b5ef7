all:
  vars:
    num: 6443
    real: 1.30
    flag: yes
    nothing: null
    empty: ""
    word: Hello World
    digits: "42"
    names: [b, A, c, a]
    nums: [3, 1, 2]
    nested: [[1, [2, null]], 3]
    labels: {tier: base, env: prod}
    deep: {net: {mtu: 1500, dns: [192.0.2.53]}, 1: one}
    users:
      - {name: ann, uid: 2, groups: [adm, dev], admin: true}
      - {name: Bob, uid: 1, groups: []}
      - {name: cy, uid: 2, groups: [dev], admin: false}
    subnet: 192.0.2.0/24
    subnet6: 2001:db8::/116
    via_num: "{{ num }}"
    via_nothing: "{{ nothing }}"
    as_json: "{{ labels | to_json }}"
    broken: "{{ missing }}"
    half_broken: ["{{ missing }}", "{{ num }}"]
    braces: !unsafe "{{ num }}"
    label: "{{ inventory_hostname_short }}-{{ ip }}"
    peer: "{{ hostvars['w1'].ip }}"
  children:
    planes:
      hosts:
        cp1.example.com: {ip: 192.0.2.11}
        cp2.example.com: {ip: 192.0.2.12, ansible_host: 198.51.100.12}
    workers:
      hosts:
        w1: {ip: 192.0.2.21}
    cluster:
      children: {workers: , planes: }
