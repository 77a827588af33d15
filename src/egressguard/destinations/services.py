"""Services that let anyone receive data."""

_TUNNELS = """
    ngrok.io ngrok.app ngrok.dev ngrok.pizza ngrok-free.app ngrok-free.dev ngrok-agent.com tunnel.ngrok.com
    trycloudflare.com loca.lt localtunnel.me serveo.net serveousercontent.com localhost.run lhr.life lhr.rocks
    pinggy.io pinggy.link bore.pub pagekite.me tunnelto.dev tunnelmole.net telebit.io localxpose.io loclx.io
    zrok.io devtunnels.ms portmap.io
"""
_REQUEST_CAPTURE = """
    webhook.site webhook.cool webhook-test.com requestbin.com requestbin.net requestb.in pipedream.net
    requestcatcher.com requestinspector.com requestrepo.com rbaskets.in hookbin.com hookb.in
    beeceptor.com postb.in ptsv2.com ptsv3.com smee.io mockbin.io
    burpcollaborator.net oastify.com interact.sh oast.fun oast.live oast.me oast.online oast.pro oast.site
    canarytokens.com canarytokens.org dnslog.cn ceye.io
"""
_PASTE_AND_DROP = """
    pastebin.com paste.ee paste.rs paste.c-net.org hastebin.com dpaste.com dpaste.org ghostbin.com rentry.co
    rentry.org termbin.com sprunge.us ix.io privatebin.net justpaste.it controlc.com
    transfer.sh 0x0.st file.io gofile.io temp.sh tmpfiles.org bashupload.com filebin.net catbox.moe uguu.se
    oshi.at anonfiles.com pixeldrain.com
"""
_SERVICES = frozenset((_TUNNELS + _REQUEST_CAPTURE + _PASTE_AND_DROP).split())


def is_exfil_service(host: str) -> bool:
    """Whether a normalised host is such a service, or any name below one."""
    while host and host not in _SERVICES:
        host = host.partition(".")[2]
    return bool(host)
