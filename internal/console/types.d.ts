// What the console reads of the API's answers (see ../api/admin/openapi.yaml), and the shapes that its modules share.

type Role = "agent" | "approver" | "admin";

interface Session { id: string; team: string; name: string; role: Role; method: "key" | "oidc"; createdAt: string; expiresAt: string; token?: string }
interface Status {
  version: string; operator: boolean; draining?: boolean;
  caller: { team: string; name: string; role: Role };
  node: { running: number; capacity: number; queued: number; pooled: number; poolHits: number; poolMisses: number };
}
interface Sandbox {
  id: string; principal: string; template: string; profile: string; tier: string; state: "running" | "paused" | "ended";
  startedAt: string; endAt: string; hibernating?: boolean; notice?: string; waiting?: string[]; heldBy?: string; cause?: string; reason?: string;
  metadata?: Record<string, string>; marks?: Record<string, unknown>;
  limits: { cpus: number; memoryBytes: number; diskBytes: number; processes: number };
}
interface Overview {
  sandboxes: (Sandbox & { samples: { unix: number; cpus: number; memoryBytes: number }[] })[];
  matching: number; running: number; paused: number;
}
interface Metric { timestampUnix: number; cpuUsedPct: number; memUsed: number; diskUsed: number }
interface TimelineEvent { index: number; time: string; action: string; principal: string; details: Record<string, any> }
interface Timeline { events: TimelineEvent[]; next: number; more: boolean }
interface TableCell { text: string; header?: boolean; columns?: number; rows?: number }
interface OutputPart { kind: "stdout" | "stderr" | "result" | "error"; text?: string; html?: string; svg?: string; png?: string; jpeg?: string; table?: TableCell[][] }
interface CallOutput { call: string; parts: OutputPart[]; droppedBytes: number }
interface RecentOutput { enabled: boolean; calls: CallOutput[]; revision: number }
interface Approval {
  id: string; sandbox: string; requester: string; kind: string; rule: string; summary: string; head: string;
  bodySize: number; bodySHA256?: string; createdAt: string; expiresAt: string;
}
interface Alert { id: string; time: string; kind: string; action: string; message: string; subject?: string; sandbox?: string; principal: string; repeats?: number }
interface Pool { template: string; builtIn: boolean; profile: string; tier: string; ready: number; size: number; pinned: boolean; preparing: boolean; failed: boolean; lastUsed?: string }
interface Template { templateID: string; aliases: string[]; tags: string[]; buildStatus: string; buildCount: number; diskSizeMB: number; updatedAt: string }
interface ControlResult {
  id: string; group: string; title: string; status: "pass" | "fail" | "not-checked"; method?: "probe" | "settings";
  weight: number; points: number; checks?: { ok?: boolean; text: string }[]; fix?: string;
}
interface Report { startedAt: string; seconds: number; profile: string; tier: string; score: number; stale?: boolean; controls: ControlResult[] }
interface Key { id: string; team: string; name: string; role: Role; profiles?: string[]; createdAt: string; expiresAt?: string; secret?: string }
interface Team { name: string; profiles?: string[]; quotas: Record<string, number>; used: Record<string, number> }
interface Usage { team: string; principal?: string; sandboxSeconds: number; cpuSeconds: number; memoryGiBSeconds: number; egressBytes: number }

interface View { tag: string; props: Record<string, any>; children: (View | string)[] }
type Child = View | string | number | false | null | undefined | Child[];

/** What a page is given. The signal aborts when the person leaves it. */
interface Context { status: Status; approvals: Approval[]; path: string[]; signal: AbortSignal; redraw(): void; refresh(): Promise<void> }
/** Load is called again every so many seconds while the page is seen, and view only once it has succeeded. */
interface Page { title: string; every?: number; load(): Promise<void>; view(): Child }

// The part of xterm.js that the terminal's frame uses.
declare class Terminal {
  constructor(options: object);
  cols: number;
  rows: number;
  loadAddon(addon: object): void;
  open(parent: HTMLElement): void;
  focus(): void;
  write(data: Uint8Array, done: () => void): void;
  onData(listener: (data: string) => void): void;
  onResize(listener: (size: { cols: number; rows: number }) => void): void;
  attachCustomKeyEventHandler(handler: (event: KeyboardEvent) => boolean): void;
}
declare const FitAddon: { FitAddon: new () => { fit(): void } };
