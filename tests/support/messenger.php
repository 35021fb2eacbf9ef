<?php
// A Messenger application, wired as FrameworkBundle does by default. php.py runs it.
// Arguments: SETTINGS LOG (setup | send TRANSPORT FAILURES DELAY NAME... | consume TRANSPORT)

namespace App;

use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger as M;

foreach (['Messenger', 'EventDispatcher', 'DependencyInjection', 'Serializer', 'PropertyAccess'] as $part) {
    require_once "Symfony/Component/$part/autoload.php";
}

class Job
{
    public function __construct(public string $name, public int $failures)
    {
    }
}

class JobFailed extends \RuntimeException
{
}

function locator(array $services): ServiceLocator
{
    return new ServiceLocator(array_map(fn ($service) => fn () => $service, $services));
}

[, $settings, $log, $action] = $argv;
$settings = json_decode($settings, true);
$serializer = ($settings['serializer'] ?? 'php') === 'json'
    ? M\Transport\Serialization\Serializer::create()
    : new M\Transport\Serialization\PhpSerializer();

$transports = $strategies = $failureSenders = [];
foreach ($settings['transports'] as $name => $given) {
    $transports[$name] = (new M\Bridge\Amqp\Transport\AmqpTransportFactory())
        ->createTransport($given['dsn'], $given['options'] ?? [], $serializer);
    $retry = ($given['retry_strategy'] ?? []) + ['max_retries' => 3, 'delay' => 1000, 'multiplier' => 2];
    $strategies[$name] = new M\Retry\MultiplierRetryStrategy($retry['max_retries'], $retry['delay'], $retry['multiplier']);
}
if (isset($settings['failure_transport'])) {
    $failureSenders = array_map(fn () => $transports[$settings['failure_transport']], $transports);
}

$handler = function (Job $job) use ($log) {
    $earlier = count(array_keys(file($log, FILE_IGNORE_NEW_LINES), "failed $job->name"));
    $fails = $earlier < $job->failures;
    file_put_contents($log, ($fails ? 'failed' : 'ok')." $job->name\n", FILE_APPEND);
    if ($fails) {
        throw new JobFailed("Cannot do \"$job->name\"");
    }
};
$bus = new M\MessageBus([
    new M\Middleware\AddBusNameStampMiddleware('messenger.bus.default'),
    new M\Middleware\RejectRedeliveredMessageMiddleware(),
    new M\Middleware\DispatchAfterCurrentBusMiddleware(),
    new M\Middleware\FailedMessageProcessingMiddleware(),
    new M\Middleware\SendMessageMiddleware(
        new M\Transport\Sender\SendersLocator([Job::class => array_slice($argv, 4, 1)], locator($transports))
    ),
    new M\Middleware\HandleMessageMiddleware(new M\Handler\HandlersLocator([Job::class => [$handler]])),
]);

if ($action === 'setup') {
    foreach ($transports as $transport) {
        $transport->setup();
    }
} elseif ($action === 'send') {
    foreach (array_slice($argv, 7) as $name) {
        $bus->dispatch(new Job($name, (int) $argv[5]), $argv[6] ? [new M\Stamp\DelayStamp((int) $argv[6])] : []);
    }
} else {
    $events = new EventDispatcher();
    $events->addSubscriber(new M\EventListener\AddErrorDetailsStampListener());
    $events->addSubscriber(new M\EventListener\SendFailedMessageForRetryListener(locator($transports), locator($strategies)));
    $events->addSubscriber(new M\EventListener\SendFailedMessageToFailureTransportListener(locator($failureSenders)));
    $events->addSubscriber(new M\EventListener\DispatchPcntlSignalListener());
    $events->addSubscriber(new M\EventListener\StopWorkerOnSigtermSignalListener());
    (new M\Worker([$argv[4] => $transports[$argv[4]]], $bus, $events))->run(['sleep' => 50000]);
}
