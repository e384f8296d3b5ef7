//! Random templates over the variables of `templates/hosts.yml`.

use crate::dice::Dice;

/// Each kind's forms. A capital letter after `$` stands for an expression of that kind: number,
/// string, boolean, list, mapping or anything. The forms without one come first.
const FORMS: [(char, &str); 6] = [
    (
        'N',
        "num;real;0;2;-3;0.5;deep.net.mtu;$N + $N;$N - $N;$N * $N;($N) / 4;($N) // 2;($N) % 5;-($N);($S) | int;($A) | float;\
        ($L) | length;($N) | abs;($N) | round(1);($N) | int;($S).find($S);[$N, $N] | max;[$N, $N] | sum",
    ),
    (
        'S',
        "word;digits;empty;ip;label;'a,b';\"it's\";' [1] ';'True';'é';$A ~ $A;($S) + ($S);($A) | string;($A) | lower;($S) | title;\
        ($S) | trim;($S) | replace($S, $S);($S)[1:];($S)[::-2];($L) | join($S);($A) | to_json;($A) | to_nice_json;($M) | to_yaml;\
        ($L) | to_nice_yaml;'%s-%5s' % ($A, $A);'%.2f' | format($N);'{}{!r}'.format($A, $A);($S) | b64encode;($S) | quote;\
        ($S) | regex_replace('[a-e]*', '<\\g<0>>');($S) | urlencode;($S) | indent(1, true);($S) | basename;($S).zfill(6)",
    ),
    (
        'B',
        "flag;false;missing is defined;not $B;$B and $B;$B or $B;$N < $N;($S) >= ($S);($A) == ($A);($A) in $L;($S) in ($S);\
        ($S) | bool;($A) is string;($A) is mapping;($A) is number;($A) is truthy;($S) is search('[lo]');($S).startswith($S)",
    ),
    (
        'L',
        "names;nums;nested;[];group_names;[$A, $A];[$S, $S, $S] | sort;[$N, $N, $N] | sort(reverse=true);($L) + ($L);($L)[1:];\
        ($L) | flatten;[$S, $S, $S] | unique;($L) | map('string');($L) | select;($L) | reject('string');($L) | zip($L);\
        ($S).split();($S) | split(',');($M) | dict2items;($M) | list;($L) | reverse;($L) | batch(2);($S) | list",
    ),
    (
        'M',
        "labels;users[0];deep.net;{};{'k': $A, 'env': $A};($M) | combine($M);($M) | combine($M, recursive=true, list_merge='append_rp');\
        dict(k=$M);($M) | to_json | from_json",
    ),
    (
        'A',
        "nothing;via_num;$N;$S;$B;$L;$M;(($A) if $B else $A);($A) | default($A, true);missing | d($A);($B) | ternary($A, $A);\
        ($M).k | d($A);($L) | first | d($A);(($A) or ($A))",
    ),
];

fn fill(dice: &mut Dice, form: &str, depth: usize) -> String {
    let mut parts = form.split('$');
    let mut text = parts.next().unwrap().to_string();
    for part in parts {
        let forms = FORMS.iter().find(|(kind, _)| part.starts_with(*kind)).unwrap().1.split(';');
        let forms: Vec<&str> = forms.filter(|form| depth > 0 || !form.contains('$')).collect();
        let form = dice.pick(&forms);
        text += &fill(dice, form, depth.saturating_sub(usize::from(form.len() > 2)));
        text += &part[1..];
    }
    text
}

pub fn template(dice: &mut Dice) -> String {
    let frames = [
        "{{ $A }}",
        "{{ $S }}",
        "{{ $L }}",
        "{{ $N }}:{{ $B }}:{{ $M }}",
        "[{{ $A }}]\n",
        "{% if $B %}\n {{ $A }} {%- else -%} {{ $A }}{% endif %}\n",
        "{% for x in $L %}{{ x }}{{ ',' if not loop.last }}{% endfor %}",
    ];
    let frame = dice.pick(&frames);
    fill(dice, frame, 3)
}

/// Every query of `ipaddr` on every shape of address.
pub fn address_queries() -> impl Iterator<Item = String> {
    let queries = " address address/prefix bool broadcast cidr first_usable host hostmask int ip/prefix ip_netmask ipv4 ipv6 \
        last_usable link-local loopback multicast net netmask network network_netmask network_wildcard next_usable peer prefix \
        previous_usable private public range_usable revdns size size_usable subnet type unicast version wrap 1 -1 192.0.2.0/25";
    let addresses = "192.0.2.5 192.0.2.0/24 192.0.2.5/24 192.0.2.255/24 192.0.2.4/31 192.0.2.5/30 192.0.2.5/32 192.0.0.9 127.0.0.1 \
        2001:db8::5 2001:db8::/112 2001:DB8:0::5/112 2001:db8::/127 ::ffff:192.0.2.5 fe80::1 3221225989 192.0.2.256 192.0.2.0/33 host";
    addresses.split(' ').flat_map(move |address| {
        queries.split(' ').map(move |query| {
            format!("{{{{ ['{address}' | ansible.utils.ipaddr('{query}')] | map('string') | list }}}}")
        })
    })
}
