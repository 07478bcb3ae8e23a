<%def name="links(kind, names)">\
% for name in names:
<a class="ref ${kind}" href="#${kind}-${name}">${name}</a>
% endfor
</%def>\
<%def name="line(label, body)">\
% if body:
<div class="line"><b>${label}</b><span>${prose(body)}</span></div>
% endif
</%def>\
<%def name="linked(label, kind, names)">\
% if names:
<div class="line"><b>${label}</b><span>${links(kind, names)}</span></div>
% endif
</%def>\
<%def name="clause_card(name)">\
<%
    clause, standing = book.clauses[name], book.standing(name)
    overruled = book.overruled_by(name)
%>\
<article id="clause-${name}" class="card ${standing} ${'departs' if clause.departs or overruled else ''}">
<p><a class="id" href="#clause-${name}">${name}</a>
% if standing in ("missing", "unaccounted"):
<mark class="bad">${"Not implemented" if standing == "missing" else "Unaccounted for"}</mark>
% endif
% if clause.departs or overruled:
<mark>Departure</mark>
% endif
${prose(clause.says)}</p>
${line("Missing", clause.missing)}${line("Departs from", clause.departs)}\
${linked("Compare", "clause", clause.departs_from + overruled)}\
${line("Reason", clause.reason)}${line("Host's job", clause.host)}\
${linked("Invariants", "invariant", book.invariants_citing.get(name))}\
${linked("Rules", "rule", book.rules_citing.get(name))}\
${line("Code", " ".join(f"`{module}`" for module in clause.code))}\
${line("Tests", " ".join(f"`{test}`" for test in clause.tests))}\
</article>
</%def>\
<%def name="diagram(name, table)">\
<% picture = drawing.draw(table) %>\
<figure><svg role="img" aria-label="The state changes of ${name}" viewBox="0 0 ${picture.width} ${picture.height}" style="max-width:${picture.width * 1.15}px;min-width:${picture.width * 0.8}px">
% for band in picture.bands:
<rect class="band ${'odd' if loop.odd else ''}" x="0" y="${band.y}" width="${picture.width}" height="${drawing.ROW * len(band.arrows)}"/>
<text class="event" x="8" y="${band.arrows[0].y}">${band.event}</text>
% endfor
% for column in picture.columns:
<path class="life" d="M${column.x} 20V${picture.height - 20}"/>
  % for y in (20, picture.height - 20):
<g class="state ${'initial' if column.state == table.initial else ''}"><title>${table.states[column.state]}</title><rect x="${column.x - column.width // 2}" y="${y - 12}" width="${column.width}" height="24" rx="7"/><text x="${column.x}" y="${y}">${column.state}</text></g>
  % endfor
% endfor
% for band in picture.bands:
  % for arrow in band.arrows:
<% left, right = min(*arrow.sources, arrow.target), max(*arrow.sources, arrow.target) %>\
<a class="arrow" href="#rule-${name}.${band.event}.${arrow.name}"><rect x="0" y="${arrow.y - drawing.ROW // 2}" width="${picture.width}" height="${drawing.ROW}"/><text x="${picture.rule_x}" y="${arrow.y}">${arrow.name}</text><path class="shaft" d="M${left} ${arrow.y}H${right}"/>\
    % for x in arrow.sources:
<circle cx="${x}" cy="${arrow.y}" r="4"/>\
    % endfor
    % for side in [side for side, end in ((-1, left), (1, right)) if end != arrow.target]:
<path class="head" d="M${arrow.target} ${arrow.y}l${12 * side} -5.5v11z"/>\
    % endfor
</a>
  % endfor
% endfor
</svg><figcaption>Each row is a rule that changes the state: from any of its circles to its arrowhead. The machine starts in the filled state. A row links to its rule.</figcaption></figure>
</%def>\
<%def name="terms(title, meanings)">\
% if meanings:
<details><summary>${title}</summary><dl>
  % for term, meaning in meanings.items():
<dt>${term}</dt><dd>${prose(meaning)}</dd>
  % endfor
</dl></details>
% endif
</%def>\
<%def name="rule_rows(table, full, rule)">\
<tbody id="rule-${full}" class="${'never' if rule.never else ''}"><tr>
<th>${full.rpartition(".")[2]}</th>
% if is_machine(table):
<td>${", ".join(rule.sources) or "any"}</td>
% endif
<td>
% for fact, values in rule.when.items():
<div title="${' '.join(table.facts[fact][value] for value in values)}"><i>${fact}</i> ${" or ".join(values)}</div>
% endfor
</td><td>
% if rule.to:
<div><b>→ ${rule.to}</b></div>
% endif
% for effect in rule.do:
<code title="${table.effects[effect].about}">${effect}</code>
% endfor
<div class="${'refusal' if rule.refuse else ''}">${verdict(rule) or ("" if rule.to or rule.do else "no change")}</div>
<div class="muted">${prose(rule.why)}</div></td>
<td>${links("clause", rule.cite)}</td></tr>
% if full in examples:
<tr><td></td><td colspan="${4 if is_machine(table) else 3}"><details><summary>Example scenario</summary><pre>${examples[full]}</pre></details></td></tr>
% elif not rule.never:
<tr><td></td><td colspan="${4 if is_machine(table) else 3}" class="muted">No example scenario was derived.</td></tr>
% endif
</tbody>
</%def>\
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>The botpost spec</title><style>${style}</style></head><body>
<nav><a href="#top"><b>The botpost spec</b></a><h4>Documents</h4>
% for name, source in book.sources.items():
<a href="#source-${name}" title="${source.title}">${name}</a>
% endfor
<h4>Promises</h4><a href="#invariants">invariants</a><h4>Tables</h4>
% for name in book.spec.tables:
<a href="#table-${name}">${name}</a>
% endfor
</nav><main><h1 id="top">The botpost spec</h1>
<p>A clause restates one statement of a document. Rules and invariants cite clauses, and the rules are the tables that the code executes. Save an example as a file, and <code>botpost replay</code> plays it.</p>
<ul class="counts">
<li><b>${len(book.clauses)}</b> clauses</li>
<li><b>${standings["cited"]}</b> cited by a rule or invariant</li>
<li><b>${standings["kept"]}</b> kept by named code and tests</li>
<li><b>${standings["host"]}</b> left to the host</li>
<li class="${'bad' if standings['missing'] else ''}"><b>${standings["missing"]}</b> not implemented, or only in part</li>
<li><b>${len(book.spec.rules)}</b> rules, ${len(examples)} with an example</li>
<li><b>${len(book.invariants)}</b> invariants</li></ul>
% if problems:
<section class="card missing"><h3>Citation problems</h3><ul>
  % for problem in problems:
<li>${prose(problem)}</li>
  % endfor
</ul></section>
% endif
% for title, field, kind, lead in (("Not implemented", "missing", "missing", ""), ("Departures", "departs", "departs", "From ")):
<% found = {name: getattr(clause, field) for name, clause in book.clauses.items() if getattr(clause, field)} %>\
  % if found:
<section class="card ${kind}"><h3>${title}</h3>
    % for name, text in found.items():
<div class="line"><b>${links("clause", [name])}</b><span>${lead}${prose(text)}</span></div>
    % endfor
</section>
  % endif
% endfor
<section class="card" id="copies"><h3>Your copy of the documents</h3>
% if not compared:
<p>Pass <code>--adrs DIR</code> to see each paragraph beside its clauses.</p>
% else:
  % for name in [name for name, source in book.sources.items() if source.passages]:
<div class="line"><b>${links("source", [name])}</b><span>
    % if name in copies:
<code>${copies[name].file}</code>: ${sum(p.status == "same" and p.passage.paragraph is not None for p in copies[name].pieces)} of ${len(book.paragraphs(name))} paragraphs unchanged.
      % for row in [row for row in rows[name] if row.flag]:
<a href="#${row.anchor}"><mark class="${'' if row.note else 'bad'}">${"New text" if row.paragraph is None else f"¶{row.paragraph}"}: ${row.flag.lower()}</mark></a>
      % endfor
    % else:
<mark class="bad">No copy found</mark>
    % endif
</span></div>
  % endfor
  % for sentence in unused:
<div class="line"><b>Not used</b><span>${sentence}</span></div>
  % endfor
% endif
</section>
% for name, source in book.sources.items():
<h2 id="source-${name}"><small>${name}</small> ${source.title}</h2>
  % if source.url:
<p class="muted">${source.url}</p>
  % endif
  % for row in rows[name]:
    % if row.paragraph is None and not row.flag:
<p class="aside">${row.text}</p>
    % else:
<section id="${row.anchor}" class="pair ${'beside' if name in copies else ''}"><div><div class="source">
<span class="muted">${"New text" if row.paragraph is None else f"¶{row.paragraph}"}</span>
      % if row.flag:
<mark class="${'' if row.note else 'bad'}">${row.flag}</mark>
      % endif
      % if row.text:
<blockquote>${row.text}</blockquote>
      % endif
</div></div><div>
      % for clause in row.clauses:
${clause_card(clause)}
      % endfor
      % if not row.clauses:
<p class="card muted">${row.note or "No clause covers this text."}</p>
      % endif
</div></section>
    % endif
  % endfor
% endfor
<h2 id="invariants">Invariants</h2>
% for name, invariant in book.invariants.items():
<article id="invariant-${name}" class="card"><p><a class="id" href="#invariant-${name}">${name}</a> ${prose(invariant.says)}</p>
${linked("Cites", "clause", invariant.cite)}${line("Check", f"`{invariant.check}`")}</article>
% endfor
% for name, table in book.spec.tables.items():
<h2 id="table-${name}"><small>${"machine" if is_machine(table) else "decision"}</small> ${name}</h2>
  % for paragraph in table.about.strip().split("\n\n"):
<p>${prose(paragraph)}</p>
  % endfor
  % if is_machine(table):
${diagram(name, table)}${terms("States", table.states)}
  % endif
${terms("Facts", {f"{fact} = {value}": text for fact, values in table.facts.items() for value, text in values.items()})}\
${terms("Effects", {name: described(effect).replace("`", "") for name, effect in table.effects.items()})}${terms("Reasons", table.reasons)}${terms("Refusals", table.refusals)}
  % for event, rules in table.on.items():
<h3>${name}.${event} <span class="muted">${prose(table.events[event].about)}</span></h3>
<div class="wide"><table><thead><tr><th class="name">Rule</th>
    % if is_machine(table):
<th>From</th>
    % endif
<th>When</th><th>Then</th><th class="name">Cites</th></tr></thead>
    % for short, rule in rules.items():
${rule_rows(table, f"{name}.{event}.{short}", rule)}
    % endfor
</table></div>
  % endfor
% endfor
</main></body></html>
