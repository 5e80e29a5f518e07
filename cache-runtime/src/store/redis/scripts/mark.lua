-- Write marks, in the layout of format/mark.rs. ARGV: writer, action, bytes and life, per key.
-- For the key of a version, the bytes are the stamp of the version to leave there.
-- Returns a character per key: 1 applied, 0 rejected, 2 joined another's slot. The tokens of those
-- slots follow.
local HEAD, HEADER, SLOT, SLOTS = '\193M\2', '>BI8I8', '>c16I4I8', 4
local pack, parse, max, time = struct.pack, struct.unpack, math.max, call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local AFTER_WRITE = 60000

-- Redis would print a number as a float, which is slow.
local function digits(number) return string.format('%d', number) end

-- A full Redis refuses SET, except in a script that has already deleted something.
local function replace(key, bytes, life)
  if life ~= '0' and tolerate('OOM', try('SET', key, bytes, 'PX', life)) then return end
  call('DEL', key)
  set(key, bytes, life)
end

-- The verdict, the mark to leave at the key ('' for none, true for the value, nil to change nothing),
-- its life, and the token of a slot that was joined.
local function outcome(mark, writer, action, life)
  local shared, began, held, slots, own = 0, now, 0, {}
  if mark ~= '' then shared, began, held = parse(HEADER, mark, 4) end
  for at = 21, #mark - 27, 28 do
    local token, writers, lapses = parse(SLOT, mark, at)
    if lapses > now then
      slots[#slots + 1] = { token = token, writers = writers, lapses = lapses }
      if token == writer then own = slots[#slots] end
    end
  end
  if #slots == 0 and held <= now then mark, shared, began, held = '', 0, now, 0 end

  local verdict, joined = own and '1' or '0'
  if action == 'join' and not own then
    shared, own = mark == '' and 0 or 1, slots[SLOTS]
    if own then
      verdict, joined, own.writers = '2', own.token, own.writers + 1
    else
      verdict, own = '1', { token = writer, writers = 1, lapses = 0 }
      slots[#slots + 1] = own
    end
  elseif action == 'hold' then
    shared, held = 1, max(held, now + life)
  elseif not own then
    return verdict
  elseif action == 'put' and shared == 0 then
    return verdict, true
  end
  if action == 'join' or action == 'renew' then
    own.lapses = max(own.lapses, now + life)
  elseif own then
    own.writers = own.writers - 1
  end

  local listed, ends = '', held
  for _, slot in ipairs(slots) do
    if slot.writers > 0 then
      listed, ends = listed .. pack(SLOT, slot.token, slot.writers, slot.lapses), max(ends, slot.lapses)
    end
  end
  if ends <= now then return verdict, '' end
  return verdict, HEAD .. pack(HEADER, shared, began, held) .. listed, ends - now, joined
end

local args, verdicts, tokens = ARGV, {}, {}
local last_mark, verdict, new_mark, mark_life, joined
for i, key in ipairs(KEYS) do
  -- A whole mark, but only the start of a value, which may be megabytes long.
  local mark, at = tolerate('WRONGTYPE', try('GETRANGE', key, '0', '131')), 4 * i - 3
  local writer, action, bytes, life = unpack(args, at, at + 3)
  if mark and (#mark < 20 or string.sub(mark, 1, 3) ~= HEAD) then mark = '' end
  if not mark then
    verdict, new_mark, joined = '1'
  -- The keys of one write mostly have one outcome, which is slow to work out.
  elseif mark ~= last_mark or writer ~= args[at - 4] or action ~= args[at - 3] or life ~= args[at - 1] then
    verdict, new_mark, mark_life, joined = outcome(mark, writer, action, life)
  end
  local is_version = action ~= 'put' and bytes ~= ''
  if new_mark == true then
    replace(key, bytes, life)
  elseif new_mark == '' and is_version then
    replace(key, bytes .. pack('>I8I8', now + AFTER_WRITE, time[1] * 1000000 + time[2]), digits(AFTER_WRITE))
  elseif new_mark == '' then
    call('DEL', key)
  elseif new_mark then
    replace(key, new_mark, digits(is_version and mark_life + AFTER_WRITE or mark_life))
  end
  last_mark, verdicts[i], tokens[#tokens + 1] = mark, verdict, joined
end
return table.concat(verdicts) .. table.concat(tokens)
