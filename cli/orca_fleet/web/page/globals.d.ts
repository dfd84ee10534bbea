// What the scripts use that their libraries and TypeScript's own types lack.

// Its file is no module, and makes a global. So does tweetnacl's, whose own types say so.
declare const Diff: typeof import("diff");

declare const trustedTypes:
  | { createPolicy<Rules>(name: string, rules: Rules): Rules }
  | undefined;

interface FetchEvent extends Event {
  request: Request;
  waitUntil(work: Promise<unknown>): void;
  respondWith(response: Promise<Response>): void;
}

interface InstallEvent extends Event {
  prompt(): Promise<unknown>;
}

interface WindowEventMap {
  fetch: FetchEvent;
  beforeinstallprompt: InstallEvent;
}

type Child = import("preact").VNode<any> | string | number | boolean | null | undefined | Child[];
type Method = keyof Api.Methods;
type Fields<M extends Method> = Api.Methods[M]["fields"];
type Item<M extends Method> = Api.Methods[M]["item"];
type Result<M extends Method> = Api.Methods[M]["result"];
