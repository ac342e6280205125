"""What a round runs. All but the first are controls, which the checker must fail."""

from enum import StrEnum


class Build(StrEnum):
    KUBEFFECT = "kubeffect"
    PLAIN_RETRY = "plain-retry"
    UNKNOWN_IS_FAILED = "unknown-is-failed"
    NEVER_RENEWS = "never-renews"
    TRUSTS_ITS_CLOCK = "trusts-its-clock"
    SILENT_IS_GONE = "silent-is-gone"
    TRUSTS_ONE_REPLY = "trusts-one-reply"
    RESUMES_UNSEEDED = "resumes-unseeded"
    PROXY_RESENDS = "proxy-resends"
    PROXY_LOST_IS_FAILED = "proxy-lost-is-failed"
    PROXY_IGNORES_ITS_LEASE = "proxy-ignores-its-lease"
    PROXY_STOPS_AT_ONCE = "proxy-stops-at-once"

    # A control runs only the processes that have its defect, so that they meet every fault.

    @property
    def has_workers(self) -> bool:
        return not self.startswith("proxy-")

    @property
    def has_proxies(self) -> bool:
        return self is Build.KUBEFFECT or not self.has_workers

    def can_meet(self, fault: str) -> bool:
        if fault.startswith("proxy-"):
            return self.has_proxies
        return self.has_workers or not (fault.startswith("worker-") or fault.endswith("-outage"))
