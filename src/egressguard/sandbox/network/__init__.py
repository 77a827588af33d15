"""The sandbox's network, which leads only to the proxy and to the ports that the policy opens."""
